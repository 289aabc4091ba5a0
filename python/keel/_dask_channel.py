"""Carries the frames of Dask's messages over endpoints, which share their event loop's worker.

A Dask message is one Keel message with its small frames, and one more for each large frame, so that
every array is freed on its own.
"""

from __future__ import annotations

import asyncio
import contextlib
import logging
import os
import struct
import weakref
from collections.abc import Awaitable, Callable
from functools import partial
from typing import ClassVar

import dask.config
from dask.utils import parse_timedelta
from distributed.comm.core import CommClosedError

import keel
from keel import aio
from keel._buffer_pool import BufferPool

_logger = logging.getLogger("keel.dask")

_LARGE_FRAME_BYTES = 64 << 10
# As a socket's buffer does, this lets a writer go on although nobody reads yet.
_READ_AHEAD_BYTES = 4 << 20
_MESSAGE_OVERHEAD_BYTES = 1024
# How long `close` waits for the peer's confirmation, before it leaves that to the background.
_CONFIRMATION_TIME = 0.1


def _settings() -> dict[str, str]:
    if os.environ.get("KEEL_PEER_TIMEOUT"):
        return {}
    seconds = parse_timedelta(dask.config.get("distributed.comm.timeouts.tcp"))
    return {"peer_timeout": f"{min(max(round(seconds), 3), 3600)}s"}


class SharedWorker:
    """An event loop's worker, which ends when its last user leaves."""

    _by_loop: ClassVar[weakref.WeakValueDictionary[asyncio.AbstractEventLoop, SharedWorker]] = (
        weakref.WeakValueDictionary()
    )

    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        # The thread accepts clients and moves payloads while a task holds the GIL, as the kernel
        # does for TCP. Only the loop's end cancels a transfer, so no grace period is needed.
        self.worker = aio.Worker(_settings(), name="dask", progress_thread=True, grace=0)
        self.buffer_pool = BufferPool()
        self._users: set[object] = set()

    @classmethod
    def join(cls, user: object) -> SharedWorker:
        shared = cls._by_loop.get(asyncio.get_running_loop())
        if shared is None or shared.worker.closed:
            shared = cls()
            cls._by_loop[shared.loop] = shared
        shared._users.add(user)
        return shared

    def leave(self, user: object) -> None:
        self._users.discard(user)
        if not self._users and not self.worker.closed:
            self.worker.abort()

    def call(self, function: Callable[[], object]) -> None:
        """Runs it in the loop's thread, or here if the loop has closed. Any thread may call it."""
        try:
            is_in_loop = asyncio.get_running_loop() is self.loop
        except RuntimeError:
            is_in_loop = False
        if is_in_loop:
            function()
        else:
            self.call_soon(function)

    def call_soon(self, function: Callable[[], object]) -> None:
        """The same for a finalizer, which may have interrupted any code of the loop's thread."""
        try:
            self.loop.call_soon_threadsafe(function)
        except RuntimeError:
            function()


class Channel:
    """Carries lists of frames over an endpoint, as a socket would.

    Sends finish in the background, and messages are received ahead of their reader. So a caller
    never waits inside a Keel operation, and its cancellation cannot cut a message in two. The tasks
    do not refer to the comm, which can thus be collected.
    """

    def __init__(self, endpoint: aio.Endpoint, peer: str) -> None:
        self.endpoint = endpoint
        self._peer = peer
        self.shared = SharedWorker.join(self)
        self.end: str | None = None  # why it is no longer open
        self._send_error: str | None = None
        self._arrived: asyncio.Queue[list[memoryview] | None] = asyncio.Queue()
        self._sends: set[asyncio.Task[None]] = set()
        self._closer: asyncio.Task[None] | None = None
        self._receiver = asyncio.create_task(self._receive_all())
        self._receiver.add_done_callback(self._on_receiver_done)

    async def send(self, frames: list[memoryview]) -> None:
        # As on a socket, only the next write fails. Dask aborts a comm whose write has failed, and
        # this gives the reader time to take what the peer has sent before it closed.
        if self._send_error is not None:
            self.abort(self._send_error)
        self.check_open()
        # A table comes first. It has zero for each small frame, and the size of each large one,
        # which follows as a message of its own. Those have the tags from 1 up.
        sizes = [len(frame) if len(frame) >= _LARGE_FRAME_BYTES else 0 for frame in frames]
        small = [frame for frame in frames if len(frame) < _LARGE_FRAME_BYTES]
        large = [frame for frame in frames if len(frame) >= _LARGE_FRAME_BYTES]
        table = struct.pack(f"<{len(sizes)}Q", *sizes)
        self._start_send(partial(self.endpoint.send_frames, [table, *small]))
        for tag, frame in enumerate(large, 1):
            self._start_send(partial(self.endpoint.send, frame, tag))
        await asyncio.sleep(0)  # in which those tasks post their sends, in order

    async def receive(self) -> list[memoryview]:
        self.check_open()
        frames = await self._arrived.get()
        self._arrived.task_done()
        if frames is None:
            self._arrived.put_nowait(None)  # for any other reader
            raise self._closed_error()
        return frames

    async def close(self) -> None:
        if self.end is None:
            self._start_closing()
        if self._closer is not None and not self._closer.done():
            if self._sends:
                await asyncio.wait(self._sends)
            await asyncio.wait([self._closer], timeout=_CONFIRMATION_TIME)

    def abort(self, reason: str) -> None:
        """Any thread may call it."""
        self.end = self.end or reason
        with contextlib.suppress(keel.Error):  # the loop's thread may be ending the worker
            self.endpoint.abort()
        self.shared.call(self._release)

    def abandon(self) -> None:
        """The comm has been collected. What it has written is still delivered."""
        if self.shared.loop.is_closed():
            self.abort("the event loop has closed")
        elif self.end is None:
            self._start_closing()

    def check_open(self) -> None:
        if self.end is not None:
            raise self._closed_error()

    def _closed_error(self) -> CommClosedError:
        return CommClosedError(f"in the comm to {self._peer}: {self.end}")

    def _start_closing(self) -> None:
        self.end = "the comm has been closed"
        self._arrived.put_nowait(None)
        # A timeout would cost a busy peer the messages that it has yet to read.
        self._closer = asyncio.create_task(self.endpoint.close(timeout=None))
        self._closer.add_done_callback(self._on_closer_done)

    def _start_send(self, send: Callable[[], Awaitable[None]]) -> None:
        task = asyncio.create_task(self._finish_send(send))
        self._sends.add(task)
        task.add_done_callback(self._sends.discard)

    async def _finish_send(self, send: Callable[[], Awaitable[None]]) -> None:
        try:
            await send()
        except keel.EndpointError as error:  # what the peer has sent can still be read
            self._send_error = str(error)
        except Exception as error:  # later messages must not arrive without this one
            self.abort(str(error))

    async def _receive_all(self) -> None:
        ahead_bytes = 0
        while self.end is None:
            try:
                frames = await self._receive_frames()
            except keel.EndpointError:
                if self.end is None:
                    await self._arrived.join()  # what has come before the end can still be read
                raise
            ahead_bytes = 0 if self._arrived.empty() else ahead_bytes
            ahead_bytes += sum(map(len, frames)) + _MESSAGE_OVERHEAD_BYTES
            self._arrived.put_nowait(frames)
            del frames  # or it would keep an array alive until the next message
            if self.end is None and ahead_bytes >= _READ_AHEAD_BYTES:
                await self._arrived.join()

    async def _receive_frames(self) -> list[memoryview]:
        table, *small = (await self.endpoint.receive()).frames()
        sizes = struct.unpack(f"<{len(table) // 8}Q", table)
        if sizes.count(0) != len(small):
            raise ValueError("the peer has sent a message that is not Dask's")
        receives = [
            self.shared.buffer_pool.receive(self.endpoint, tag, size)
            for tag, size in enumerate(filter(None, sizes), 1)
        ]
        large = iter(await asyncio.gather(*receives) if receives else ())
        # Without the copy, one small array would keep the memory of all the others.
        copies = (memoryview(bytearray(frame)) for frame in small)
        return [next(large if size else copies) for size in sizes]

    def _on_receiver_done(self, task: asyncio.Task[None]) -> None:
        reason = "the event loop is ending" if task.cancelled() else str(task.exception())
        if self._closer is None:
            self.abort(reason)

    def _on_closer_done(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (error := task.exception()):
            _logger.debug("A comm has not closed in order: %s", error)
        self.abort("the comm has been closed")

    def _release(self) -> None:
        # Emptying the queue lets the receiver end. With the loop closed, nothing can be woken.
        if not self.shared.loop.is_closed():
            while not self._arrived.empty():
                self._arrived.get_nowait()
                self._arrived.task_done()
            self._arrived.put_nowait(None)
        self.shared.leave(self)
