"""What the benchmark programs share: their options, their two processes and the timed turn.

A program reads a number of iterations from each line of its standard input, runs them, checks what
has arrived, and prints "seconds" and the time that they took. contrib/compare drives the programs,
in a network namespace, because some peers listen on every address.
"""

import argparse
import multiprocessing
import os
import signal
import sys
import time
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NoReturn


@dataclass(frozen=True)
class Side:
    """One of the two processes, and its channel to the other, which carries no timed bytes."""

    is_initiator: bool
    swap: Callable[[bytes], bytes]
    """Gives bytes to the other side, and waits for those that it gives."""
    is_awaited: Callable[[], bool]
    """Whether the other side has called `swap`."""

    def meet(self) -> None:
        self.swap(b"")


class Work(ABC):
    """One side's part of a benchmark."""

    @abstractmethod
    def run(self, iterations: int) -> None:
        """On the initiator, it returns only when all the bytes have arrived."""

    @abstractmethod
    def clear(self) -> None:
        """Spoils what earlier runs have delivered."""

    @abstractmethod
    def is_right(self) -> bool:
        """Whether this side has what a run delivers."""


def parser_for(description: str | None, libraries: Iterable[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("library", choices=list(libraries))
    parser.add_argument("--transport", choices=("shm", "tcp"), required=True)
    parser.add_argument("--size", type=int, required=True, help="the bytes of one iteration")
    parser.add_argument("--cpus", type=int, nargs=2, required=True, help="the initiator's is first")
    parser.add_argument("--unpinned", action="store_true", help="both sides use both CPUs")
    return parser


def pin(options: argparse.Namespace, is_initiator: bool) -> None:
    own = options.cpus[0 if is_initiator else 1]
    os.sched_setaffinity(0, options.cpus if options.unpinned else [own])


def require_transport(actual: str, options: argparse.Namespace) -> None:
    if actual != options.transport:
        raise RuntimeError(f"Keel has connected over {actual}, and not over {options.transport}")


def requested_iterations() -> Iterator[int]:
    return map(int, sys.stdin)


def report(seconds: float) -> None:
    print(f"\nseconds {seconds!r}", flush=True)


def serve(side: Side, work: Work) -> None:
    """Runs the turns that the standard input asks for."""

    def timed(iterations: int) -> float:
        side.meet()
        started = time.perf_counter()
        work.run(iterations)
        seconds = time.perf_counter() - started
        side.meet()
        return seconds

    def next_iterations() -> int:
        own = next(requested_iterations(), 0) if side.is_initiator else 0
        return own + int(side.swap(b"%d" % own))

    timed(1)  # Connections and mappings are made at their first use.
    while iterations := next_iterations():
        if iterations >= 10:
            timed(iterations // 10)
        work.clear()
        seconds = timed(iterations)
        if not work.is_right():
            raise RuntimeError("wrong bytes have arrived")
        side.meet()
        if side.is_initiator:
            report(seconds)


def serve_in_pair(options: argparse.Namespace, make: Callable[[Side], Work]) -> NoReturn:
    """Forks the responder before `make` starts a library. If one side fails, it ends the other."""
    pipes = multiprocessing.Pipe()
    parent = os.getpid()
    child = os.fork()
    is_initiator = child != 0
    pipe = pipes[is_initiator]
    pipes[not is_initiator].close()

    def swap(given: bytes) -> bytes:
        pipe.send_bytes(given)
        return pipe.recv_bytes()

    try:
        pin(options, is_initiator)
        side = Side(is_initiator, swap, pipe.poll)
        serve(side, make(side))
    except BaseException:
        traceback.print_exc()
        os.kill(child or parent, signal.SIGKILL)
        os._exit(1)
    if is_initiator:
        os.waitpid(child, 0)
    # An orderly shutdown of each library would measure nothing.
    os._exit(0)
