"""What a receive gives, and what it keeps for the next one if it is interrupted too late."""

from __future__ import annotations

from typing import TYPE_CHECKING, Generic, TypeVar

from keel import _errors, _frames, _native
from keel._native import Envelope

if TYPE_CHECKING:
    from keel._base import EndpointBase, WorkerBase

E = TypeVar("E", bound="EndpointBase")


class Message(Envelope[E]):
    """A tagged message, with the memory that was allocated for it."""

    def __init__(
        self, worker: WorkerBase[E], operation: _native.Operation, data: memoryview
    ) -> None:
        super().__init__(worker, operation)
        self.data = data

    def frames(self) -> list[memoryview]:
        """The frames of a message from `send_frames`. They are views of `data`."""
        return _frames.split(self.data)


def payload_of(receive: _native.Operation, buffer: _native.Buffer | None) -> memoryview:
    """What a receive has got, in memory that is not the caller's `buffer`."""
    if buffer is None:
        return receive.data
    return memoryview(bytearray(_native.byte_view(buffer, False)[: receive.size]))


class Leftovers(Generic[E]):
    """What receives had already taken when their task was cancelled, or when a signal came.

    Their callers get an exception instead, so later receives get these first.
    """

    def __init__(self) -> None:
        self.messages: list[Message[E]] = []
        self.streams: dict[tuple[int, int], memoryview] = {}

    def keep_message(
        self, worker: WorkerBase[E], operation: _native.Operation, buffer: _native.Buffer | None
    ) -> None:
        if not operation.ok:
            return
        self.messages.append(Message(worker, operation, payload_of(operation, buffer)))
        worker._native.repost_receives()  # one that is waiting may match it

    def take_message(
        self,
        source: _native.EndpointRef,
        tag: int | None,
        mask: int | None,
        buffer: _native.Buffer | None,
        max_bytes: int | None,
    ) -> Message[E] | None:
        """As the receive with these arguments would."""
        room = None if buffer is None else _native.byte_view(buffer, True)
        for message in tuple(self.messages):
            differing = 0 if tag is None else (message.tag ^ tag) & (-1 if mask is None else mask)
            if differing or source.id not in (0, message._ref.id):
                continue
            try:
                self.messages.remove(message)
            except ValueError:  # another thread has taken it
                continue
            if room is not None:
                max_bytes = len(room)
                room[: message.size] = message.data[:max_bytes]
            if max_bytes is not None and message.size > max_bytes:
                text = f"the message has {message.size} bytes, which is more than there is room for"
                raise _errors.make("truncated", "truncated", text)
            return message
        return None

    def keep_bytes(self, source: _native.EndpointRef, stream: int, data: memoryview) -> None:
        if data:
            later = self.streams.get((source.id, stream), b"")
            self.streams[source.id, stream] = memoryview(bytes(data) + later)

    def take_bytes(self, source: _native.EndpointRef, stream: int, room: memoryview) -> int:
        kept = self.streams.pop((source.id, stream), None)
        if kept is None:
            return 0
        count = min(len(kept), len(room))
        room[:count] = kept[:count]
        if count < len(kept):
            self.streams[source.id, stream] = kept[count:]
        return count

    def forget(self, source: _native.EndpointRef) -> None:
        """The endpoint, or with any source the worker, has been closed."""
        self.messages[:] = [
            each for each in tuple(self.messages) if source.id not in (0, each._ref.id)
        ]
        for key in [key for key in tuple(self.streams) if source.id in (0, key[0])]:
            self.streams.pop(key, None)


class StreamReceive:
    """One receive on a byte stream. If it fails, the bytes that it had go back to the stream."""

    def __init__(
        self,
        leftovers: Leftovers[E],
        ref: _native.EndpointRef,
        buffer: _native.Buffer,
        stream: int,
        wait_all: bool,
    ) -> None:
        self._leftovers = leftovers
        self._ref = ref
        self._room = _native.byte_view(buffer, True)
        self._stream = stream
        self._wait_all = wait_all
        self._operation: _native.Operation | None = None
        self.count = 0

    def start(self) -> _native.Operation | None:
        """What to wait for, unless the leftovers were enough."""
        self.count = self._leftovers.take_bytes(self._ref, self._stream, self._room)
        if self.count < len(self._room) and (self._wait_all or not self.count):
            rest = self._room[self.count :]
            self._operation = self._ref.receive_stream(rest, self._stream, self._wait_all)
        return self._operation

    def __enter__(self) -> StreamReceive:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> bool:
        if self._operation is not None and self._operation.done:
            self.count += self._operation.size
        if kind not in (None, _errors.ClosedError):
            self._leftovers.keep_bytes(self._ref, self._stream, self._room[: self.count])
        self._room.release()
        return kind is _errors.ClosedError
