"""Ordinary workers on a simulated network, with a virtual clock, one seed, and faults on demand."""

from __future__ import annotations

import asyncio
import contextlib
import selectors
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from keel import _blocking, _errors, _native, aio
from keel._base import WorkerBase, settings_as_strings
from keel._errors import Crashed
from keel._exit import close_at_exit
from keel._native import packet_kinds

if TYPE_CHECKING:
    from keel._base import Settings

__all__ = ["Crashed", "World", "packet_kinds"]

T = TypeVar("T")
W = TypeVar("W", _blocking.Worker, aio.Worker)

When = Literal["before_send", "after_send", "before_receive", "after_receive"]
Fault = Literal["none", "crash", "pause", "reset", "hold", "duplicate"]


class World:
    """Simulated hosts with one worker each. Times are in seconds.

    Time passes only inside the `run` calls and inside waits. Meanwhile the world drives every
    worker that has no task. `settings` are for every worker, and `KEEL_*` variables are ignored.
    """

    def __init__(self, seed: int, settings: Settings | None = None) -> None:
        self._native = _native.World(seed, settings_as_strings(settings))
        self._async_workers: list[aio.Worker] = []
        close_at_exit(self)

    def add_worker(self, host: str, settings: Settings | None = None) -> _blocking.Worker:
        """A blocking worker. Others reach its listeners at "host:port"."""
        return self._wrap(
            _blocking.Worker, self._native.add_worker(host, settings_as_strings(settings))
        )

    def add_async_worker(self, host: str, settings: Settings | None = None) -> aio.Worker:
        """The same for asyncio, inside `run_async`."""
        if not isinstance(asyncio.get_running_loop(), _Loop):
            raise RuntimeError("an asyncio worker of a world needs the loop of World.run_async")
        return self._wrap(aio.Worker, self._native.add_worker(host, settings_as_strings(settings)))

    def spawn(self, worker: _blocking.Worker, task: Callable[[], object]) -> None:
        """Runs `task` as the worker's one program. What it raises comes out of the running call."""
        self._native.spawn(worker._native, task)

    def after(self, delay: float, action: Callable[[], object]) -> None:
        self._native.after(delay, action)

    def add_rule(
        self,
        worker: WorkerBase[Any],
        *,
        when: When = "after_send",
        packet: str = "",
        nth: int = 1,
        fault: Fault = "none",
        duration: float = 1.0,
        then: Callable[[], object] | None = None,
    ) -> None:
        """Does `fault` once, at the worker's `nth` next `packet`; see `packet_kinds()`."""
        self._native.add_rule(worker._native, when, packet, nth, fault, duration, then)

    def crash(self, worker: WorkerBase[Any]) -> None:
        """Cuts the worker off for good. Its task gets `Crashed`."""
        self._native.crash(worker._native)

    def restart(self, worker: W) -> W:
        """Crashes the worker, and returns a new one on its host. The old one counts as closed."""
        return self._wrap(type(worker), self._native.restart(worker._native))

    def pause(self, worker: WorkerBase[Any], duration: float) -> None:
        """The worker neither sends nor receives for that long."""
        self._native.pause(worker._native, duration)

    def reset(self, one: WorkerBase[Any], other: WorkerBase[Any]) -> None:
        """Breaks every connection between the two, which then reconnect."""
        self._native.reset(one._native, other._native)

    def partition(self, one: WorkerBase[Any], other: WorkerBase[Any]) -> None:
        """Stops all traffic between the two, until `heal`."""
        self._native.partition(one._native, other._native)

    def heal(self, one: WorkerBase[Any], other: WorkerBase[Any]) -> None:
        self._native.heal(one._native, other._native)

    def run(self) -> bool:
        """Runs until nothing more can happen. False if a task is then blocked."""
        self._native.run_until(bool, None)  # unlike the next call, Ctrl-C can end it
        return self._native.run()

    def run_for(self, duration: float) -> None:
        """Inside a task, this is time spent computing."""
        self._native.run_for(duration)

    def run_until(self, condition: Callable[[], object], limit: float | None = None) -> bool:
        """False if `limit` passes first, or nothing more can happen."""
        return self._native.run_until(condition, limit)

    def run_async(self, main: Coroutine[Any, Any, T]) -> T:
        """As `asyncio.run`, in virtual time. If all tasks hang, it raises `TimedOutError`."""
        with contextlib.closing(_Loop(self)) as loop:
            try:
                return loop.run_until_complete(main)
            finally:
                if tasks := asyncio.all_tasks(loop):
                    for task in tasks:
                        task.cancel()
                    loop.run_until_complete(asyncio.wait(tasks))
                loop.run_until_complete(loop.shutdown_asyncgens())

    def now(self) -> float:
        return self._native.now()

    def random(self, bound: int) -> int:
        """A number below `bound`, which the seed decides."""
        return self._native.random(bound)

    def close(self) -> None:
        """Unwinds the tasks, and ends the workers."""
        self._native.close()

    def __enter__(self) -> World:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _close_implicitly(self) -> None:
        with contextlib.suppress(RuntimeError):  # a daemon thread is running it
            self.close()

    def _wrap(self, kind: type[W], native: _native.NativeWorker) -> W:
        worker = kind.__new__(kind)
        worker._adopt(native, "", 1.0)
        worker._world = self
        if isinstance(worker, aio.Worker):
            self._async_workers.append(worker)
        return worker


class _Selector(selectors.SelectSelector):
    """Runs the world where a loop would sleep."""

    def __init__(self, world: World) -> None:
        super().__init__()
        self._world = world

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if events := super().select(0):  # a signal, or a call from another thread
            return events
        # Some time passes in any case, so that a task which polls does not stop the clock.
        limit = None if timeout is None else max(timeout, 1e-7)
        if not self._world._native.run_until(None, limit) and limit is None:
            raise _errors.make("timed_out", "timed_out", "nothing more can happen in this world")
        for worker in self._world._async_workers:
            worker._driver.deliver()
        return []


class _Loop(asyncio.SelectorEventLoop):
    def __init__(self, world: World) -> None:
        self._world = world
        super().__init__(_Selector(world))

    def time(self) -> float:
        return self._world.now()
