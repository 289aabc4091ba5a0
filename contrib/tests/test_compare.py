"""How contrib/compare reads results, takes turns and judges."""

import unittest
from dataclasses import dataclass

from lib.contenders import Case, RunError, is_listening, parse_keel, parse_ucx
from lib.fabrics import parse_mpi, parse_pingpong
from lib.rounds import KEEL, Spread, calibrate, judge, measure
from lib.rows import BANDWIDTH, LATENCY, ROWS, Figures

UCX_OUTPUT = """\
| Test         | # iterations | 50.0%ile | average | overall |  average |  overall |
+--------------+--------------+----------+---------+---------+----------+----------+
      400000      0.170     0.181     0.178       42.15      42.86     5524862     5617978
"""


class Parsing(unittest.TestCase):
    def test_ucx_gives_the_overall_columns(self) -> None:
        self.assertEqual(parse_ucx(UCX_OUTPUT), Figures(0.178, 42.86, 5617978))

    def test_ucx_may_label_the_line_and_warn_after_it(self) -> None:
        output = "Final: 10 1 2 3 4 5 6 7\n[1.5] [host:1] UCX WARN 1 2 3\n"
        self.assertEqual(parse_ucx(output), Figures(3, 5, 7))

    def test_keel_gives_its_named_fields(self) -> None:
        output = '{"size":8,"messages_per_s":4e6,"latency_us":0.25,"bandwidth_mib_s":30.5}\n'
        self.assertEqual(parse_keel(output), Figures(0.25, 30.5, 4e6))

    def test_output_without_a_result_is_an_error(self) -> None:
        for parse in (parse_keel, parse_ucx):
            for output in ("", "1 2 3\n", '{"size":8}', "[]"):
                with self.subTest(parse=parse, output=output), self.assertRaises(RunError):
                    parse(output)

    def test_a_ping_pong_gives_its_most_precise_figure(self) -> None:
        heading = "bytes #sent #ack total time MB/sec usec/xfer Mxfers/sec\n"
        fast = parse_pingpong(heading + "8 1m =1m 15m 0.51s 31.25 0.26 3.91\n", 8)
        slow = parse_pingpong(heading + "8 1k =1k 15k 0.02s 0.99 8.05 0.12\n", 8)
        self.assertEqual((fast.latency_us, slow.latency_us), (0.256, 8.05))
        self.assertEqual(parse_mpi("a warning\nlatency_us 0.5\n", 1 << 20), Figures(0.5, 2e6, 2e6))
        for parse in (parse_pingpong, parse_mpi):
            with self.subTest(parse=parse), self.assertRaises(RunError):
                parse(heading, 8)

    def test_only_a_listening_socket_on_the_port_counts(self) -> None:
        table = "sl local remote st\n0: 00000000:3419 00000000:0000 {}\n"
        self.assertTrue(is_listening(table.format("0A"), 13337))
        self.assertFalse(is_listening(table.format("06"), 13337))
        self.assertFalse(is_listening(table.format("0A"), 13338))


class Judging(unittest.TestCase):
    def test_the_ratio_is_the_median_of_pairs_not_of_medians(self) -> None:
        verdict = judge({KEEL: [2, 4, 9], "default": [1, 8, 3]}, BANDWIDTH)
        self.assertEqual(verdict.ratio, Spread(2, 0.5, 3))
        self.assertEqual((verdict.keel, verdict.ucx), (Spread(4, 2, 9), Spread(3, 1, 8)))

    def test_the_better_mode_of_ucx_counts_and_above_one_is_a_lead(self) -> None:
        samples = {KEEL: [2.0], "low": [1.0], "high": [8.0]}
        latency, bandwidth = judge(samples, LATENCY), judge(samples, BANDWIDTH)
        self.assertEqual((latency.ucx_mode, latency.ratio.median), ("low", 0.5))
        self.assertEqual((bandwidth.ucx_mode, bandwidth.ratio.median), ("high", 0.25))


@dataclass
class Recorder:
    name: str
    log: list[str]

    def run(self, case: Case, iterations: int) -> Figures:
        self.log.append(self.name)
        return Figures(latency_us=len(self.log), bandwidth_mib_s=0, messages_per_s=1e6)


class TakingTurns(unittest.TestCase):
    ping_pong = Case(ROWS[0], "shm", (0, 1))

    def test_the_order_swaps_and_pilot_runs_do_not_count(self) -> None:
        log: list[str] = []
        contenders = {name: Recorder(name, log) for name in "ab"}
        samples = measure(contenders, self.ping_pong, rounds=3, seconds=1)
        self.assertEqual("".join(log[2:]), "abbaab")
        self.assertEqual(samples, {"a": [3, 6, 7], "b": [4, 5, 8]})

    def test_a_rival_that_cannot_run_is_left_out_unless_it_is_the_last(self) -> None:
        class Unable:
            def run(self, case: Case, iterations: int) -> Figures:
                raise RunError(f"{case.row.name} x {iterations}")

        keel, able = Recorder(KEEL, []), Recorder("able", [])
        samples = measure({KEEL: keel, "able": able, "unable": Unable()}, self.ping_pong, 1, 1)
        self.assertEqual(list(samples), [KEEL, "able"])
        with self.assertRaises(RunError):
            measure({KEEL: keel, "unable": Unable()}, self.ping_pong, 1, 1)
        with self.assertRaises(RunError):
            measure({KEEL: Unable(), "a": able, "b": able}, self.ping_pong, 1, 1)

    def test_a_round_trip_is_two_messages(self) -> None:
        self.assertEqual(calibrate(Recorder("a", []), self.ping_pong, 0.25), 125_000)
        self.assertEqual(calibrate(Recorder("a", []), Case(ROWS[1], "shm", (0, 1)), 0.25), 250_000)
