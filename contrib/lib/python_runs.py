"""Finds an interpreter for each entry of a Python row, and runs the programs in turn."""

import contextlib
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import IO

from lib import ROOT
from lib.contenders import (
    RUN_LIMIT_S,
    UCX_NO_MONITOR,
    Case,
    Contender,
    Keel,
    RunError,
    output_of,
)
from lib.python_rows import Entry, PythonRow
from lib.records import Record
from lib.rounds import KEEL, take_turns
from lib.rows import MIB, Figures, Row

PROGRAMS = ROOT / "python" / "benchmarks"
EXIT_LIMIT_S = 10
# On one host a library may use whatever it likes. NIXL's defaults need TCP there too.
CONFINEMENT = {
    "shm": {"KEEL_TRANSPORTS": "shm,tcp"},
    "tcp": {"KEEL_TRANSPORTS": "tcp", "UCX_TLS": "tcp"},
}
# NumPy's BLAS would start threads that spin for a while.
QUIET = UCX_NO_MONITOR | {"OPENBLAS_NUM_THREADS": "1", "PYTHONDONTWRITEBYTECODE": "1"}
MPI_VENDOR = (
    "import mpi4py; mpi4py.rc.initialize = False; "
    "from mpi4py import MPI; print(MPI.get_vendor()[0])"
)
OPEN_MPI_OPTIONS = "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"


def figures_of(row: Row, iterations: int, seconds: float) -> Figures:
    rate = iterations * row.messages_per_iteration / seconds
    return Figures(1e6 / rate, rate * row.size / MIB, rate)


class Resident:
    """A program that serves many turns. Between them it is stopped, since some peers spin."""

    def __init__(self, command: list[str], environment: dict[str, str], log: IO[str]) -> None:
        self._command = command
        self._log = log
        # If this script dies, the kernel hangs up on a stopped group of its session.
        self._process = subprocess.Popen(
            command,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            preexec_fn=os.setpgrp,
        )

    def run(self, case: Case, iterations: int) -> Figures:
        self._signal(signal.SIGCONT)
        limit = threading.Timer(RUN_LIMIT_S, self._signal, [signal.SIGKILL])
        limit.start()
        try:
            seconds = self._ask(iterations)
        finally:
            limit.cancel()
            limit.join()
        self._signal(signal.SIGSTOP)
        return figures_of(case.row, iterations, seconds)

    def close(self) -> None:
        self._signal(signal.SIGCONT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.communicate(timeout=EXIT_LIMIT_S)
        self._signal(signal.SIGKILL)
        self._process.wait()

    def _ask(self, iterations: int) -> float:
        assert self._process.stdin and self._process.stdout
        with contextlib.suppress(BrokenPipeError):
            os.write(self._process.stdin.fileno(), b"%d\n" % iterations)
        for line in self._process.stdout:
            if line.startswith(b"seconds "):
                return float(line.split()[1])
        self._log.seek(0)
        what = f"{shlex.join(self._command)} printed no result within {RUN_LIMIT_S} s"
        raise RunError(f"{what}:\n{self._log.read()}".rstrip())

    def _signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, number)


@dataclass(frozen=True)
class Program:
    """A program that is started for each turn."""

    command: list[str]
    environment: dict[str, str]

    @contextlib.contextmanager
    def started(self) -> Iterator[Resident]:
        with (
            tempfile.TemporaryFile("a+", errors="replace") as log,
            contextlib.closing(Resident(self.command, self.environment, log)) as resident,
        ):
            yield resident

    def run(self, case: Case, iterations: int) -> Figures:
        with self.started() as resident:
            return resident.run(case, iterations)


@dataclass(frozen=True)
class KeelPerf:
    program: Path
    test: str

    def run(self, case: Case, iterations: int) -> Figures:
        case = replace(case, row=replace(case.row, keel_test=self.test))
        return Keel(self.program).run(case, iterations)


@cache
def import_error(python: str, module: str) -> str | None:
    try:
        output_of([python, "-c", f"import {module}"], {**os.environ, **QUIET})
    except RunError as error:
        return str(error).splitlines()[-1]
    return None


def mpi_launch(python: str) -> tuple[str, list[str]]:
    """The name of the interpreter's MPI, and the command that starts two ranks of it."""
    vendor = output_of([python, "-c", MPI_VENDOR]).strip()
    beside = Path(shutil.which(python) or python).parent
    launcher = shutil.which("mpiexec", path=f"{beside}{os.pathsep}{os.environ['PATH']}")
    if launcher is None:
        raise RunError(f"{python} has mpi4py, but there is no mpiexec beside it or on the PATH")
    options = OPEN_MPI_OPTIONS if vendor == "Open MPI" else ("-hosts", "127.0.0.1")
    return vendor, [launcher, *options, "-n", "2", python]


@dataclass(frozen=True)
class Runner:
    pythons: Sequence[str]
    keel_perf: Path
    cpus: tuple[int, int]
    rounds: int
    seconds: float

    def launches(self, entry: Entry) -> dict[str, list[str]]:
        """The first interpreter that has the entry's module. Every one that has an MPI counts."""
        able = (each for each in self.pythons if import_error(each, entry.module) is None)
        if entry.module == "mpi4py":
            return {replace(entry, mode=mpi).name: words for mpi, words in map(mpi_launch, able)}
        return {entry.name: [python]} if (python := next(able, None)) else {}

    def why_not(self, entry: Entry) -> str:
        reasons = sorted({str(import_error(each, entry.module)) for each in self.pythons})
        return f"no interpreter of --python imports {entry.module} ({'; '.join(reasons)})"

    def contenders(self, row: PythonRow, transport: str) -> dict[str, Program | KeelPerf]:
        program = str(PROGRAMS / f"{row.row.keel_test}.py")
        options = ["--transport", transport, "--size", str(row.row.size)]
        options += ["--cpus", *map(str, self.cpus)]
        found: dict[str, Program | KeelPerf] = {}
        missing = {}
        for entry in row.entries_over(transport):
            if not entry.module:
                found[entry.name] = KeelPerf(self.keel_perf, *entry.arguments)
                continue
            environment = {**QUIET, **os.environ, **CONFINEMENT[transport], **entry.variables}
            if not (launches := self.launches(entry)):
                missing[entry.who] = self.why_not(entry)
            for name, launch in launches.items():
                found[name] = Program([*launch, program, *entry.arguments, *options], environment)
        if KEEL in missing:
            found, missing = {}, {"every line": missing[KEEL]}
        for who, why in missing.items():
            print(f"compare: leaving out {who} in {row.row.name}: {why}", file=sys.stderr)
        return found

    def measure(self, row: PythonRow, transport: str) -> Record | None:
        case = Case(row.row, transport, self.cpus)
        contenders: dict[str, Contender] = {}
        iterations = {}
        with contextlib.ExitStack() as stack:
            for name, each in self.contenders(row, transport).items():
                contenders[name] = (
                    stack.enter_context(each.started())
                    if row.is_resident and isinstance(each, Program)
                    else each
                )
                rate = contenders[name].run(case, row.least_iterations).messages_per_s
                fitting = round(self.seconds * rate / row.row.messages_per_iteration)
                iterations[name] = max(row.least_iterations, fitting)
            samples = take_turns(contenders, iterations, case, self.rounds)
        return Record(row.row.name, transport, row.row.metric.unit, samples) if samples else None
