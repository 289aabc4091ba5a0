"""What the blocking form and the asyncio form share: all that never waits for a peer."""

from __future__ import annotations

import contextlib
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, NoReturn, Protocol, TypeAlias, TypeVar

from keel import _errors, _native
from keel._messages import Leftovers

if TYPE_CHECKING:
    from keel._native import Buffer
else:
    Buffer = object

E = TypeVar("E")

Payload: TypeAlias = Buffer | Sequence[Buffer]
"""One buffer, or a list or tuple of buffers that are sent as if they were joined."""

Blocks: TypeAlias = _native.Batch | Iterable[tuple[Buffer, _native.RemoteKey, int]]
"""What `BlockList.select` gives, or a local buffer, a key and an offset for each block."""

Settings: TypeAlias = Mapping[str, str | int | float]

CLOSE_TIMEOUT = 10.0
# Nobody has asked for the close at a collection or at exit, so it waits only briefly.
_UNASKED_CLOSE_TIMEOUT = 2.0


class _Closable(Protocol):
    def _close_unasked(self) -> None: ...


closed_at_exit: weakref.WeakSet[_Closable] = weakref.WeakSet()


def _close_all() -> None:
    _native.note_exit()
    for each in list(closed_at_exit):
        each._close_unasked()


# Finalizers run at exit after the `atexit` handlers that were registered since the process made its
# first one. So Dask, which imports this package late, can still close its clusters over Keel.
weakref.finalize(closed_at_exit, _close_all)


def spell(settings: Settings | None) -> dict[str, str]:
    return {name: str(value) for name, value in (settings or {}).items()}


def as_bytes(secret: str | bytes) -> bytes:
    return secret.encode() if isinstance(secret, str) else secret


@dataclass(frozen=True)
class EndpointInfo:
    state: str
    """One of "connecting", "open", "closing", "closed" and "failed"."""
    transport: str
    remote: str
    name: str
    error: str
    """Why it has ended."""


class Region:
    """Memory that peers may access, until it or its worker is closed."""

    def __init__(self, native: _native.Region) -> None:
        self._native = native
        self._holders: set[Region] = set()

    @property
    def key(self) -> bytes:
        """What a peer passes to `RemoteKey`. Keep it from strangers."""
        return self._native.key

    @property
    def memory(self) -> memoryview:
        """The bytes of a region from `allocate`. They last for as long as any view of them."""
        return self._native.memory

    def close(self) -> None:
        """Ends all remote access, also what is under way.

        As `mmap.close` does, it raises `BufferError` while views of `memory` exist.
        """
        self._native.close()
        self._holders.discard(self)

    def __enter__(self) -> Region:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class WorkerBase(ABC, Generic[E]):
    _host: _native.Host
    _world: object = None  # which a simulated worker keeps alive

    def _adopt(self, host: _native.Host, name: str, grace: float) -> None:
        if not grace >= 0:
            raise ValueError("grace must be a number of seconds from zero up")
        if name:
            host.set_name(name)
        self._link = host.any()
        self._grace = grace
        self._leftovers: Leftovers[E] = Leftovers()
        self._regions: set[Region] = set()
        self._inboxes: dict[int, _native.Inbox] = {}
        self._host = host
        if not host.is_simulated:
            closed_at_exit.add(self)

    @abstractmethod
    def _endpoint(self, link: _native.Link) -> E: ...

    @property
    def address(self) -> bytes:
        """What other workers pass to `connect`. It is also the permission to connect."""
        return self._host.address()

    @property
    def closed(self) -> bool:
        return not self._host.is_open

    def register(self, buffer: Buffer, *, writable: bool = True) -> Region:
        """Opens a buffer to peers, which may also write to it if `writable`."""
        return self._keep(Region(self._host.register(buffer, writable)))

    def allocate(self, size: int, *, writable: bool = True) -> Region:
        """Zeroed memory, which peers on this host access with no help from this worker."""
        return self._keep(Region(self._host.allocate(size, writable)))

    def counters(self) -> dict[str, int]:
        return self._link.counters()

    def snapshot(self) -> str:
        """Lines for people to read, on all that the worker waits for and all that waits for it."""
        return self._host.snapshot()

    def abort(self) -> None:
        """Ends the worker at once. Its peers see a failure, and may lack what it has sent."""
        self._host.close()
        self._regions.clear()
        self._leftovers.drop_messages(self._link)

    def _keep(self, region: Region) -> Region:
        region._holders = self._regions
        self._regions.add(region)
        return region

    def _dial(self, address: str | bytes, key: str | bytes, greeting: bytes) -> _native.Link:
        if isinstance(address, str):
            return self._host.connect_listener(address, as_bytes(key), greeting)
        if key or greeting:
            raise ValueError('a key or a greeting is for a listener, at "host:port"')
        return self._host.connect_address(bytes(memoryview(address)))

    def _open_inbox(self, handler_id: int) -> _native.Inbox:
        if handler_id in self._inboxes:
            raise ValueError(f"the ID {handler_id} has an open inbox already")
        inbox = self._inboxes[handler_id] = self._host.inbox(handler_id)
        return inbox

    def _close_inbox(self, handler_id: int, inbox: _native.Inbox) -> None:
        inbox.close()
        if self._inboxes.get(handler_id) is inbox:
            del self._inboxes[handler_id]

    def _start_closing(self) -> list[_native.Operation]:
        return [link.close(False) for link in self._host.links()] if self._host.is_open else []

    def _remaining(self, deadline: float | None) -> float | None:
        if deadline is None or self.closed:
            return None
        return max(deadline - self._host.now(), 0.0)

    def _deadline(self, timeout: float | None) -> float | None:
        if timeout is not None and not timeout >= 0:
            raise ValueError("a timeout must be a number of seconds from zero up")
        return None if timeout is None or self.closed else self._host.now() + timeout

    def _close_blocking(self, timeout: float | None) -> None:
        deadline = self._deadline(timeout)
        try:
            for operation in self._start_closing():
                operation.wait(self._remaining(deadline))
        finally:
            self.abort()

    def _close_unasked(self) -> None:
        with contextlib.suppress(_errors.Error, SystemExit):
            self._close_blocking(_UNASKED_CLOSE_TIMEOUT)

    def __del__(self) -> None:
        if hasattr(self, "_host") and self._host.is_open and not self._host.is_simulated:
            self._close_unasked()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a worker stays in its process; pass its address, or a listener's")


class EndpointBase:
    greeting = b""
    """What the client has passed to `connect`, if `Listener.accept` has given this object."""

    _link: _native.Link
    _worker: WorkerBase[Any]

    @property
    def info(self) -> EndpointInfo:
        return EndpointInfo(*self._link.info())

    def set_name(self, name: str) -> None:
        """Names it in errors, snapshots and metrics."""
        self._link.set_name(name)

    def counters(self) -> dict[str, int]:
        return self._link.counters()

    def abort(self) -> None:
        """Ends it and all its operations at once, and drops its messages that are here."""
        if not self._worker.closed:
            self._link.close(True)
        self._worker._leftovers.forget(self._link)
        self._worker._leftovers.drop_messages(self._link)

    def _start_closing(self) -> _native.Operation | None:
        self._worker._leftovers.forget(self._link)
        return None if self._worker.closed else self._link.close(False)

    def _give_up_connecting(self, address: str | bytes) -> None:
        # An endpoint by address is shared with all other code that talks to that worker.
        if isinstance(address, str) or self._worker.closed or self.info.state == "failed":
            self.abort()

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, EndpointBase):
            return NotImplemented
        return self._worker is other._worker and self._link.id == other._link.id

    def __hash__(self) -> int:
        return hash(self._link.id)

    def __repr__(self) -> str:
        if self._worker.closed:
            return "<keel.Endpoint, closed>"
        info = self.info
        return f"<keel.Endpoint to {info.name or info.remote!r}, {info.state}>"


def prometheus(*workers: WorkerBase[Any]) -> str:
    """The counters of the workers and their endpoints, as a page in Prometheus's text format."""
    return _native.prometheus([worker._host for worker in workers])
