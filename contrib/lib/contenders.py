"""Runs keel-perf and ucx_perftest once, and reads what they print."""

import json
import os
import shlex
import subprocess
import time
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Protocol

from lib.rows import TRANSPORTS, Figures, Row

RUN_LIMIT_S = 120
UCX_PORT = 13337


class RunError(Exception):
    """A run gave no result."""


@dataclass(frozen=True)
class Case:
    row: Row
    transport: str
    # For the side that measures, and for the other.
    cpus: tuple[int, int]


class Contender(Protocol):
    def run(self, case: Case, iterations: int) -> Figures:
        """Warms up with a tenth as many iterations, and measures."""


def output_of(command: list[str], environment: dict[str, str] | None = None) -> str:
    try:
        run = subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=RUN_LIMIT_S
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise RunError(f"{shlex.join(command)}: {error}") from error
    if run.returncode != 0:
        printed = (run.stdout + run.stderr).rstrip()
        raise RunError(f"{shlex.join(command)} ended with status {run.returncode}:\n{printed}")
    return run.stdout


def parse_keel(output: str) -> Figures:
    try:
        line = json.loads(output)
        return Figures(*(float(line[field.name]) for field in fields(Figures)))
    except (ValueError, KeyError, TypeError) as error:
        raise RunError(f"keel-perf printed no result:\n{output}") from error


def parse_ucx(output: str) -> Figures:
    """Takes the overall figures from the last line of eight numbers. Warnings may follow it."""
    for line in reversed(output.splitlines()):
        try:
            numbers = [float(word) for word in line.removeprefix("Final:").split()]
        except ValueError:
            continue
        if len(numbers) == 8:
            return Figures(numbers[3], numbers[5], numbers[7])
    raise RunError(f"ucx_perftest printed no result:\n{output}")


def is_listening(socket_table: str, port: int) -> bool:
    """`socket_table` is the text of /proc/net/tcp."""
    sockets = (line.split() for line in socket_table.splitlines()[1:])
    return any(words[1].endswith(f":{port:04X}") and words[3] == "0A" for words in sockets)


@dataclass(frozen=True)
class Keel:
    program: Path

    def run(self, case: Case, iterations: int) -> Figures:
        command = [str(self.program), case.row.keel_test, "--json", "--transport", case.transport]
        command += ["--size", str(case.row.size), "--window", str(case.row.window)]
        command += ["--iters", str(iterations), "--warmup", str(iterations // 10)]
        return parse_keel(output_of([*command, "--cpus", ",".join(map(str, case.cpus))]))


@dataclass(frozen=True)
class Ucx:
    program: Path
    handles_peer_failure: bool

    def run(self, case: Case, iterations: int) -> Figures:
        environment = {**os.environ, **TRANSPORTS[case.transport]}
        common = [str(self.program), "-p", str(UCX_PORT)]
        client = [*common, "127.0.0.1", "-c", str(case.cpus[0]), "-f", "-t", case.row.ucx_test]
        client += ["-s", str(case.row.size), "-O", str(case.row.window), *case.row.ucx_flags]
        client += ["-n", str(iterations), "-w", str(iterations // 10)]
        if self.handles_peer_failure:
            client.append("-e")
            # Without it, -e rules shared memory out.
            environment["UCX_MM_ERROR_HANDLING"] = "y"
        listener = [*common, "-c", str(case.cpus[1])]
        return parse_ucx(output_with_server(listener, UCX_PORT, client, environment))


def output_with_server(
    listener: list[str], port: int, client: list[str], environment: dict[str, str]
) -> str:
    with subprocess.Popen(listener, env=environment, stdout=subprocess.DEVNULL) as server:
        try:
            # It serves one connection, so trying to connect is no way to find out.
            give_up = time.monotonic() + RUN_LIMIT_S
            while not is_listening(Path("/proc/net/tcp").read_text(), port):
                if server.poll() is not None or time.monotonic() > give_up:
                    status = server.returncode
                    raise RunError(f"{shlex.join(listener)} did not start (status {status})")
                time.sleep(0.005)
            output = output_of(client, environment)
            server.wait(RUN_LIMIT_S)
        finally:
            server.kill()
    return output
