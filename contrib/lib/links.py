"""Streams large messages between two hosts that several links join, with Keel and with UCX."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from lib.contenders import (
    Case,
    Contender,
    Hosts,
    Ucx,
    keel_perf_options,
    output_with_server,
    parse_keel,
)
from lib.hosts import device_of, linked_hosts
from lib.modes import PUT_ZCOPY, SEGMENTS, Mode
from lib.records import Record
from lib.rounds import take_turns, with_keel_in_middle
from lib.rows import MIB, Figures, Row

TRANSPORT = "tcp"
KEEL_PORT = 13338
# In a shorter run, the bursts that the links allow would count for too much.
LEAST_SECONDS = 1.0


@dataclass(frozen=True)
class KeelOnHosts:
    """The client is told one address, that of the server's listener on the first link."""

    program: Path
    hosts: Hosts

    def run(self, case: Case, iterations: int) -> Figures:
        common = [str(self.program), case.row.keel_test, "--transport", case.transport]
        common += ["--window", str(case.row.window), *keel_perf_options(case, iterations)]
        address = f"{self.hosts.server.address}:{KEEL_PORT}"
        listener, client = [*common, "--listen", address], [*common, "--connect", address]
        output = output_with_server(listener, KEEL_PORT, client, dict(os.environ), self.hosts)
        return parse_keel(output)


def modes_over(rates_mbit: Sequence[int]) -> list[Mode]:
    """UCX takes two rails by default. It cannot see a link's limit, so it loads them equally."""
    every_link = {"UCX_NET_DEVICES": "all"}
    rails = every_link | {"UCX_MAX_RNDV_RAILS": str(len(rates_mbit))}
    modes = [Mode("default", every_link)]
    if len(rates_mbit) > 2:
        modes.append(Mode("rails", rails))
    modes.append(Mode("rails+put-zcopy+segments", rails | PUT_ZCOPY | SEGMENTS))
    if min(rates_mbit) < max(rates_mbit):
        fastest = device_of(rates_mbit.index(max(rates_mbit)))
        modes.append(Mode("fastest-link", {"UCX_NET_DEVICES": fastest}))
    return modes


def messages_in(seconds: float, contender: Contender, case: Case) -> int:
    """The pilot is as short as can be, because one message may take seconds on a slow link."""
    return max(1, round(seconds * contender.run(case, 1).bandwidth_mib_s * MIB / case.row.size))


def measure(
    row: Row, programs: tuple[Path, Path], cpus: tuple[int, int], rounds: int, seconds: float
) -> Record:
    """`programs` are keel-perf and ucx_perftest."""
    keel_perf, ucx_perftest = programs
    case = Case(row, TRANSPORT, cpus)
    with linked_hosts(row.links_mbit) as hosts:
        ucx = {mode.name: Ucx(ucx_perftest, mode, hosts) for mode in modes_over(row.links_mbit)}
        among = with_keel_in_middle(KeelOnHosts(keel_perf, hosts), ucx)
        seconds = max(seconds, LEAST_SECONDS)
        iterations = {name: messages_in(seconds, each, case) for name, each in among.items()}
        return Record(
            row.name, TRANSPORT, row.metric.unit, take_turns(among, iterations, case, rounds)
        )
