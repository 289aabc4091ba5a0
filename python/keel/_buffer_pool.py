"""Receives large messages into the memory of earlier ones.

Faulting fresh pages in and zeroing them takes longer than the transfer that fills them.
"""

import asyncio
import contextlib
import ctypes
import weakref

from keel import aio

_SMALLEST_BYTES = 256 << 10
_MOST_IDLE_BYTES = 128 << 20
_IDLE_TIME = 1.0


class BufferPool:
    """It belongs to the running event loop."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._idle: dict[int, tuple[memoryview, asyncio.TimerHandle]] = {}  # the oldest first
        self._idle_bytes = 0

    async def receive(self, endpoint: aio.Endpoint, tag: int, size: int) -> memoryview:
        """Receives a message that must have this size."""
        if (block := self._take(size)) is None:
            message = await endpoint.receive(tag)
            block, received = message.data, message.size
        else:
            received = (await endpoint.receive_into(block, tag)).size
        if received != size:  # the rest of the block would show an earlier message
            raise ValueError(f"the peer has announced {size} bytes, and sent {received}")
        if not _SMALLEST_BYTES <= size <= _MOST_IDLE_BYTES:
            return block[:size]
        # Every view and array of this memory keeps `lease` alive, so its end is theirs.
        lease = (ctypes.c_ubyte * len(block)).from_buffer(block)
        weakref.finalize(lease, self._give_back, block).atexit = False
        return memoryview(lease).cast("B")[:size]

    def _take(self, size: int) -> memoryview | None:
        for key, (block, _) in reversed(self._idle.items()):
            if size <= len(block) <= size + size // 8:
                self._drop(key)
                return block
        return None

    def _give_back(self, block: memoryview) -> None:
        """Any thread may call it."""
        with contextlib.suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._keep, block)

    def _keep(self, block: memoryview) -> None:
        self._idle[id(block)] = block, self._loop.call_later(_IDLE_TIME, self._drop, id(block))
        self._idle_bytes += len(block)
        while self._idle_bytes > _MOST_IDLE_BYTES:
            self._drop(next(iter(self._idle)))

    def _drop(self, key: int) -> None:
        block, timer = self._idle.pop(key)
        timer.cancel()
        self._idle_bytes -= len(block)
