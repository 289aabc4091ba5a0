"""How contrib/compare runs and shows the rows of the Python package. No library takes part."""

import contextlib
import io
import os
import signal
import sys
import tempfile
import threading
import unittest
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

from lib import ROOT, records
from lib.contenders import Case, RunError
from lib.python_rows import ALLOCATED, PYTHON_ROWS, Entry, Pairing, PythonRow
from lib.python_runs import PROGRAMS, Program, Runner, figures_of
from lib.records import Record
from lib.rounds import KEEL
from lib.rows import Figures
from lib.tables import tables_of

ROWS = {each.row.name: each for each in PYTHON_ROWS}
CPU = min(os.sched_getaffinity(0))
# It notes each turn in the file LOG, and claims that an iteration takes MICROSECONDS.
STAND_IN = """
import os, sys
for line in sys.stdin:
    with open(os.environ["LOG"], "a") as log:
        print(sys.argv[1], int(line), os.getpid(), file=log)
    print("a library's chatter")
    print("seconds", int(line) * int(os.environ["MICROSECONDS"]) / 1e6, flush=True)
"""
# It runs on the real harness. The responder finds wrong bytes after a turn of 3 iterations.
CHECKED = """
from harness import Work, parser_for, serve_in_pair

class Checked(Work):
    def __init__(self, side): self.side = side
    def run(self, iterations): self.arrived = iterations
    def clear(self): self.arrived = 0
    def is_right(self): return self.side.is_initiator or self.arrived not in (0, 3)

serve_in_pair(parser_for("", ["none"]).parse_args(), Checked)
"""


def lines_of(row: str, transport: str, samples: dict[str, list[float]]) -> list[dict[str, str]]:
    saved = Record(row, transport, "", samples).line()
    (table,) = tables_of(records.latest([records.parse(saved)]))
    return [dict(zip(table.headings, line, strict=True)) for line in table.lines]


class Showing(unittest.TestCase):
    def test_each_rival_counts_in_its_best_mode_and_has_its_own_target(self) -> None:
        samples = {KEEL: [1.0], "pyzmq/slow": [9.0], "pyzmq/fast": [4.0], "mpi4py/MPICH": [1.0]}
        shown = [
            (line["Beside"], line["Its mode"], line["Keel's lead (range)"], line["Met"])
            for line in lines_of("py-lat-8", "shm", samples)
        ]
        self.assertEqual(
            shown, [("pyzmq", "fast", "4.00", "NO"), ("mpi4py", "MPICH", "1.00", "yes")]
        )

    def test_each_kind_of_memory_is_held_to_its_own_contiguous_transfer(self) -> None:
        samples = {KEEL: [8.0], "contiguous/Python": [10.0], "NIXL/polled": [7.0]}
        samples |= {ALLOCATED: [30.0], "contiguous allocated/Python": [40.0]}
        shown = [
            (line["Keel"], line["The other"], line["Met"])
            for line in lines_of("py-blocks-get", "shm", samples)
        ]
        registered = [("8.00", "7.00", "NO"), ("8.00", "left out", ""), ("8.00", "10.0", "yes")]
        allocated = [("30.0", "7.00", "yes"), ("30.0", "left out", ""), ("30.0", "40.0", "NO")]
        self.assertEqual(shown, registered + allocated)

    def test_the_manual_has_a_place_for_the_table(self) -> None:
        record = Record("py-array-64m", "tcp", "MiB/s", {KEEL: [3.0], "keel-perf": [4.0]})
        (table,) = tables_of(records.latest([record]))
        page = (ROOT / "docs/performance.md").read_text("utf-8")
        self.assertIn(table.without_targets().grid().splitlines()[0], page)
        self.assertIn("| keel-perf | 3.00 | 4.00 |  | 0.75 |\n\n", table.placed_in(page))

    def test_every_line_has_entries_and_every_entry_a_line(self) -> None:
        for row in PYTHON_ROWS:
            self.assertTrue((PROGRAMS / f"{row.row.keel_test}.py").exists())
            for transport in row.transports:
                entries = row.entries_over(transport)
                pairings = [each for each in row.pairings if transport in each.transports]
                shown = {who for each in pairings for who in (each.keel, each.rival)}
                with self.subTest(row=row.row.name, transport=transport):
                    self.assertEqual({each.who for each in entries}, shown)
                    self.assertEqual(len({each.name for each in entries}), len(entries))

    def test_latency_is_half_a_round_trip_and_a_batch_counts_once(self) -> None:
        self.assertEqual(figures_of(ROWS["py-lat-8"].row, 250_000, 1).latency_us, 2)
        self.assertEqual(figures_of(ROWS["py-blocks-put"].row, 2, 0.5), Figures(250_000, 512, 4))


class Running(unittest.TestCase):
    case = Case(ROWS["py-lat-8"].row, "shm", (CPU, CPU))

    def setUp(self) -> None:
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = Path(scratch.name)
        self.log = self.folder / "log"
        self.said = io.StringIO()

    def entry(self, who: str, microseconds: int, module: str = "sys") -> Entry:
        variables = {"LOG": str(self.log), "MICROSECONDS": str(microseconds)}
        return Entry(who, module, (who,), variables=variables)

    def measure(self, *entries: Entry, is_resident: bool = True) -> Record | None:
        (self.folder / "stand_in.py").write_text(STAND_IN)
        plain = replace(self.case.row, keel_test="stand_in")
        row = PythonRow(plain, "", ("shm",), entries, (Pairing("rival", 1),), 5, is_resident)
        runner = Runner(["/bin/false", sys.executable], Path(), self.case.cpus, 2, 0.001)
        with patch("lib.python_runs.PROGRAMS", self.folder), contextlib.redirect_stderr(self.said):
            return runner.measure(row, "shm")

    def turns(self) -> tuple[list[str], set[int]]:
        """Who ran how many iterations, and in which processes."""
        lines = [line.rpartition(" ") for line in self.log.read_text().splitlines()]
        return [line[0] for line in lines], {int(line[2]) for line in lines}

    def test_resident_programs_alternate_after_a_pilot_and_then_end(self) -> None:
        record = self.measure(self.entry(KEEL, 10), self.entry("rival", 1000))
        self.assertEqual(record and record.samples, {KEEL: [5, 5], "rival": [500, 500]})
        turns, processes = self.turns()
        self.assertEqual(turns, ["keel 5", "rival 5", "keel 100", "rival 5", "rival 5", "keel 100"])
        self.assertEqual([Path(f"/proc/{each}").exists() for each in processes], [False, False])

    def test_other_programs_start_for_each_turn(self) -> None:
        self.measure(self.entry(KEEL, 10), is_resident=False)
        self.assertEqual(len(self.turns()[1]), 3)

    def test_a_program_is_stopped_between_its_turns(self) -> None:
        environment = dict(self.entry(KEEL, 1).variables)
        with Program([sys.executable, "-c", STAND_IN, KEEL], environment).started() as resident:
            resident.run(self.case, 1)
            (process,) = self.turns()[1]
            # If it is not stopped, this ends it, and so bounds the wait.
            limit = threading.Timer(60, os.kill, [process, signal.SIGKILL])
            limit.start()
            state = os.waitid(os.P_PID, process, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
            limit.cancel()
            self.assertEqual(state and state.si_code, os.CLD_STOPPED)

    def test_a_missing_rival_is_named_and_left_out(self) -> None:
        record = self.measure(self.entry(KEEL, 10), self.entry("rival", 1, "no_such_rival"))
        self.assertEqual(record and list(record.samples), [KEEL])
        self.assertRegex(self.said.getvalue(), "leaving out rival .*named 'no_such_rival'")

    def test_without_keel_nothing_runs(self) -> None:
        self.assertIsNone(self.measure(self.entry(KEEL, 1, "no_such_keel"), self.entry("rival", 1)))
        self.assertIn("leaving out every line in py-lat-8", self.said.getvalue())
        self.assertFalse(self.log.exists())

    def test_wrong_bytes_on_the_responder_give_an_error_and_no_figure(self) -> None:
        options = ["none", "--transport", "shm", "--size", "8", "--cpus", str(CPU), str(CPU)]
        environment = {"PYTHONPATH": str(PROGRAMS), "PYTHONDONTWRITEBYTECODE": "1"}
        with Program([sys.executable, "-c", CHECKED, *options], environment).started() as resident:
            self.assertGreater(resident.run(self.case, 20).latency_us, 0)
            with self.assertRaisesRegex(RunError, "wrong bytes have arrived"):
                resident.run(self.case, 3)
