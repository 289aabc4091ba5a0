"""Drives a worker from an asyncio loop, and lets tasks wait for its operations."""

import asyncio
import contextlib

from keel import _native

# A reply from this host arrives faster than asyncio can suspend and resume a task, so a wait spins
# first. After a spin that fails, only every 32nd wait spins, and for longer, since the peer may be
# asleep.
_SPIN_TIME = 25e-6
_TRIAL_TIME = 200e-6
_WAITS_BETWEEN_TRIALS = 32
# So that a task whose operations all end at once does not starve the others.
_OPERATIONS_BETWEEN_YIELDS = 64


class Driver:
    """While the worker is idle, the loop sleeps on its descriptor."""

    def __init__(self, native: _native.NativeWorker, grace: float) -> None:
        self.loop = asyncio.get_running_loop()
        self._native = native
        self._grace = grace
        self._futures: dict[int, list[asyncio.Future[None]]] = {}
        self._receives: dict[int, int] = {}  # how many are under way, by their source
        self._stopping_receives: set[asyncio.Future[None]] = set()
        self._is_scheduled = False
        self._spin_time = _SPIN_TIME
        self._waits_since_trial = 0
        self._unyielding = 0
        self._descriptor = -1 if native.is_simulated else native.descriptor()
        if self._descriptor >= 0:
            self.loop.add_reader(self._descriptor, self._drive)
            self._schedule()

    def detach(self) -> None:
        """Call it before the worker is closed, and `deliver` after."""
        # A fork's child shares the parent's epoll instance, and so must leave it alone.
        if self._descriptor >= 0 and not self._native.is_inherited and not self.loop.is_closed():
            self.loop.remove_reader(self._descriptor)
        self._descriptor = -1

    def deliver(self) -> None:
        """Wakes the tasks whose operations have ended."""
        for token in self._native.take_finished():
            for future in self._futures.pop(token, ()):
                if not self.loop.is_closed():
                    _wake(future)

    def must_yield(self) -> bool:
        """Call it for an operation that has ended without suspending its task."""
        self._unyielding = (self._unyielding + 1) % _OPERATIONS_BETWEEN_YIELDS
        return self._unyielding == 0

    def begin_receive(self, source: int) -> bool:
        """Whether the caller must `await_cancelled_receives` before it posts. Any source is 0."""
        receives = self._receives
        has_rival = bool(receives) and (source == 0 or source in receives or 0 in receives)
        receives[source] = receives.get(source, 0) + 1
        return has_rival

    def end_receive(self, source: int) -> None:
        self._receives[source] -= 1
        if not self._receives[source]:
            del self._receives[source]

    async def await_cancelled_receives(self) -> None:
        """A task that has been cancelled may hold an older message, until it runs again."""
        await asyncio.sleep(0)
        while self._stopping_receives:
            await asyncio.wait(self._stopping_receives)

    async def wait(
        self, operation: _native.Operation, timeout: float | None, is_receive: bool = False
    ) -> None:
        """However it ends, Keel has let go of the operation's buffer by then."""
        try:
            if self._spin(operation):
                if self.must_yield():
                    await asyncio.sleep(0)
                return
            if await self.sleep(operation, timeout):
                return
        except GeneratorExit:  # its task was destroyed, and cannot wait any more
            operation.cancel(False)
            raise
        except BaseException:
            stopped = self.loop.create_future()
            if is_receive:
                self._stopping_receives.add(stopped)
            try:
                await self._stop(operation, False)
            finally:
                self._stopping_receives.discard(stopped)
                stopped.set_result(None)
            raise
        await self._stop(operation, True)
        await self.sleep(operation, None)

    async def sleep(self, operation: _native.Operation, timeout: float | None) -> bool:
        """Whether the operation has ended within `timeout`. It stops nothing."""
        if asyncio.get_running_loop() is not self.loop:
            raise RuntimeError("a worker serves only the event loop in which it was made")
        if token := operation.watch():
            future = self.loop.create_future()
            self._futures.setdefault(token, []).append(future)
            timer = None if timeout is None else self.loop.call_later(timeout, _wake, future)
            try:
                await future
            finally:
                if timer is not None:
                    timer.cancel()
                with contextlib.suppress(KeyError, ValueError):
                    self._futures[token].remove(future)
                    if not self._futures[token]:
                        del self._futures[token]
        return operation.done or not self._native.is_open

    async def _stop(self, operation: _native.Operation, is_timeout: bool) -> None:
        operation.cancel(is_timeout)
        try:
            if self._native.is_open:
                await self.sleep(operation, self._grace)
        finally:
            operation.expire()

    def _spin(self, operation: _native.Operation) -> bool:
        if operation.done:
            return True
        if self._descriptor < 0:
            return False
        self._schedule()  # the spin disarms the descriptor
        if not self._spin_time:
            self._waits_since_trial = (self._waits_since_trial + 1) % _WAITS_BETWEEN_TRIALS
            if self._waits_since_trial:
                return False
        took = operation.spin(self._spin_time or _TRIAL_TIME)
        self._spin_time = 0.0 if took is None else min(_SPIN_TIME + 2 * took, _TRIAL_TIME)
        return took is not None

    def _schedule(self) -> None:
        if not self._is_scheduled:
            self._is_scheduled = True
            self.loop.call_soon(self._drive_as_scheduled)

    def _drive_as_scheduled(self) -> None:
        self._is_scheduled = False
        self._drive()

    def _drive(self) -> None:
        if self._native.is_open and not self._native.drive():
            self._schedule()
        self.deliver()


def _wake(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)
