"""Compares each row's samples with its target, and formats the tables as text or Markdown."""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import compress

from lib import growth
from lib.python_rows import ALLOCATED, PYTHON_ROWS, Pairing, PythonRow
from lib.records import Record, Results
from lib.rounds import BARE, BASELINE, KEEL, Spread, compare_samples, ratios, rivals_in
from lib.rows import (
    BANDWIDTH_SWEEP,
    DROP_IN_ROWS,
    FABRIC_ROWS,
    HEADLINES,
    LATENCY,
    LATENCY_SWEEP,
    LEAST_SHARE_OF_LINKS,
    LIMIT_ROWS,
    LINK_ROWS,
    MIB,
    NO_TRANSPORT,
    ROWS,
    TRANSPORTS,
    Row,
    size_label,
)

NEAR_BARE = 0.1
# These columns are for Keel's developers, so the manual's pages leave them out.
TARGET_COLUMNS = "Target", "Met"
MARKED_TABLE = re.compile(r"(?P<mark><!-- compare: (?P<title>.+) -->\n\n?)(\|.*\n)*")
Line = tuple[str, ...]


@dataclass(frozen=True)
class Table:
    title: str
    headings: Line
    lines: list[Line]

    def text(self) -> str:
        everything = [self.headings, *self.lines]
        widths = [max(map(len, column)) for column in zip(*everything, strict=True)]
        lines = ("  ".join(map(str.ljust, line, widths)).rstrip() for line in everything)
        return "\n".join([self.title, *lines])

    def grid(self) -> str:
        head, *body = (f"| {' | '.join(line)} |" for line in (self.headings, *self.lines))
        return "\n".join([head, "|---" * len(self.headings) + "|", *body])

    def markdown(self) -> str:
        return f"## {self.title}\n\n{self.grid()}"

    def without_targets(self) -> "Table":
        kept = [heading not in TARGET_COLUMNS for heading in self.headings]
        headings, *lines = (tuple(compress(line, kept)) for line in (self.headings, *self.lines))
        return Table(self.title, headings, lines)

    def placed_in(self, page: str) -> str:
        """Replaces the table under `<!-- compare: TITLE -->`, where TITLE may be a prefix."""

        def replacement(found: re.Match[str]) -> str:
            is_mine = self.title.startswith(found["title"])
            return f"{found['mark']}{self.without_targets().grid()}\n" if is_mine else found[0]

        return MARKED_TABLE.sub(replacement, page)


def number(value: float) -> str:
    """Formats with three significant digits, or as a whole number if that has more."""
    whole_digits = math.floor(math.log10(abs(value))) + 1 if value else 1
    return f"{value:,.{max(3 - whole_digits, 0)}f}"


def with_range(spread: Spread) -> str:
    text = f"{spread.median:.2f}"
    single = spread.least == spread.greatest
    return text if single else f"{text} ({spread.least:.2f}-{spread.greatest:.2f})"


def yes_or_no(is_met: bool) -> str:
    return "yes" if is_met else "NO"


def measured(rows: Iterable[Row], results: Results) -> list[tuple[Row, Record]]:
    return [
        (row, results[row.name, transport])
        for transport in (NO_TRANSPORT, *TRANSPORTS)
        for row in rows
        if (row.name, transport) in results
    ]


def limit_line(row: Row, record: Record) -> Line:
    spread = Spread.of(record.samples[BARE])
    extremes = f"{number(spread.least)}-{number(spread.greatest)}"
    return row.name, size_label(row.size), record.unit, number(spread.median), extremes


VERSUS = "Keel", "UCX", "UCX's mode", "Keel's lead (range)"


def versus(row: Row, samples: dict[str, list[float]]) -> Line:
    comparison = compare_samples(samples, row.metric)
    figures = number(comparison.keel.median), number(comparison.ucx.median)
    return *figures, comparison.ucx_mode, with_range(comparison.ratio)


def target_line(row: Row, record: Record) -> Line:
    start = row.name, record.transport, record.unit, *versus(row, record.samples)
    if not (target := row.targets.get(record.transport)):
        return *start, "", "", ""
    is_met = compare_samples(record.samples, row.metric).ratio.median >= target.lead
    if not target.bare_test:
        return *start, "", f"{target.lead:g}", yes_or_no(is_met)
    to_bare = ratios(record.samples[KEEL], record.samples[BARE]).median
    is_met |= to_bare <= 1 + NEAR_BARE if row.metric.lower_is_better else to_bare >= 1 - NEAR_BARE
    bare = f"{number(Spread.of(record.samples[BARE]).median)} (Keel: {to_bare:.2f} times)"
    return *start, bare, f"{target.lead:g}, or within {NEAR_BARE:.0%} of bare", yes_or_no(is_met)


def headline_lines(results: Results) -> list[Line]:
    """Empty unless every headline row has been measured on every transport."""
    if any((name, transport) not in results for name in HEADLINES for transport in TRANSPORTS):
        return []

    def leads(row: Row) -> Iterator[str]:
        for transport in TRANSPORTS:
            yield with_range(
                compare_samples(results[row.name, transport].samples, row.metric).ratio
            )

    return [(HEADLINES[row.name], *leads(row)) for row in ROWS if row.name in HEADLINES]


def sweep_table(title: str, rows: tuple[Row, ...], results: Results) -> Table:
    lines = [
        (
            size_label(row.size),
            each.transport,
            *versus(row, each.samples),
            target_line(row, each)[-1],
        )
        for row, each in measured(rows, results)
    ]
    title += f" in {rows[0].metric.unit}; the target is a lead of {rows[0].targets['shm'].lead:g}"
    return Table(title, ("Size", "Over", *VERSUS, "Met"), lines)


def growth_line(record: Record, goal: growth.Goal | None) -> Line:
    samples = record.samples
    values = {"figure": Spread.of(samples[KEEL]).median}
    baseline, ucx = ("", ""), ("", "")
    if BASELINE in samples:
        ratio = ratios(samples[KEEL], samples[BASELINE])
        values["ratio"] = ratio.median
        baseline = number(Spread.of(samples[BASELINE]).median), with_range(ratio)
    if rivals_in(samples):
        comparison = compare_samples(samples, LATENCY)
        values["lead"] = comparison.ratio.median
        ucx = number(comparison.ucx.median), with_range(comparison.ratio)
    outcome = (
        (str(goal), yes_or_no(goal.least <= values[goal.of] <= goal.most)) if goal else ("", "")
    )
    what = record.row, record.transport, record.unit
    return *what, number(values["figure"]), *baseline, *ucx, *outcome


def growth_lines(results: Results) -> Iterator[Line]:
    for test in growth.TESTS:
        for record in results.values():
            name, _, case = record.row.partition("/")
            if name == test.name:
                yield growth_line(record, test.goal_of(case))


def fabric_lines(results: Results) -> Iterator[Line]:
    for row, record in measured(FABRIC_ROWS, results):
        for rival in rivals_in(record.samples):
            pair = {name: record.samples[name] for name in (KEEL, rival)}
            yield row.name, record.transport, record.unit, *versus(row, pair)


def drop_in_line(row: Row, record: Record) -> Line:
    """It has the lead over UCX's default too, since that is what the same command line gets."""
    pair = {name: record.samples[name] for name in (KEEL, "default")}
    *start, _bare, target, is_met = target_line(row, record)
    return *start, f"{compare_samples(pair, row.metric).ratio.median:.2f}", target, is_met


def links_line(row: Row, record: Record) -> Line:
    """The sum is that of the rates as they are set, of which the packets' headers take a part."""
    sum_mib_s = sum(row.links_mbit) * 1e6 / 8 / MIB

    def shares(name: str) -> Spread:
        return Spread.of([value / sum_mib_s for value in record.samples[name]])

    keel = shares(KEEL)
    best = compare_samples(record.samples, row.metric)
    return (
        row.name,
        " + ".join(map(str, row.links_mbit)),
        f"{keel.median:.1%} ({100 * keel.least:.1f}-{100 * keel.greatest:.1f})",
        f"{shares('default').median:.1%}",
        f"{shares(best.ucx_mode).median:.1%}",
        best.ucx_mode,
        with_range(best.ratio),
        f"{LEAST_SHARE_OF_LINKS:.0%}",
        yes_or_no(keel.median >= LEAST_SHARE_OF_LINKS),
    )


def python_line(row: PythonRow, pairing: Pairing, record: Record) -> Line:
    """A rival that was left out keeps its line, so that the table shows what is missing."""
    title = f"{row.title}, allocated" if pairing.keel == ALLOCATED else row.title
    start = title, record.transport, record.unit, pairing.rival
    keel = record.samples[pairing.keel]
    modes = {
        name: values
        for name, values in record.samples.items()
        if name.partition("/")[0] == pairing.rival
    }
    if not modes:
        return *start, number(Spread.of(keel).median), "left out", "", "", f"{pairing.lead:g}", ""
    samples = {KEEL: keel} | modes
    own, rival, name, lead = versus(row.row, samples)
    is_met = compare_samples(samples, row.row.metric).ratio.median >= pairing.lead
    return *start, own, rival, name.partition("/")[2], lead, f"{pairing.lead:g}", yes_or_no(is_met)


def python_lines(results: Results) -> Iterator[Line]:
    for row in PYTHON_ROWS:
        for _, record in measured([row.row], results):
            for pairing in row.pairings:
                if record.transport in pairing.transports and pairing.keel in record.samples:
                    yield python_line(row, pairing, record)


def tables_of(results: Results) -> list[Table]:
    """The tables that are not empty."""
    what = "Row", "Over", "Unit"
    tables = [
        Table(
            "Keel's lead over UCX at its best (range)",
            ("Measure", "Shared memory", "TCP"),
            headline_lines(results),
        ),
        Table(
            "The machine, with no library",
            ("Row", "Size", "Unit", "Median", "Range"),
            [limit_line(*each) for each in measured(LIMIT_ROWS, results)],
        ),
        Table(
            "Beside UCX",
            (*what, *VERSUS, "Bare", *TARGET_COLUMNS),
            [target_line(*each) for each in measured(ROWS, results)],
        ),
        sweep_table("Tag latency by size", LATENCY_SWEEP, results),
        sweep_table("Tag bandwidth by size", BANDWIDTH_SWEEP, results),
        Table(
            "Cost as the work grows",
            (*what, "Figure", "Baseline", "Ratio (range)", "UCX", VERSUS[-1], *TARGET_COLUMNS),
            list(growth_lines(results)),
        ),
        Table(
            "Several links, as a share of the sum of their rates",
            (
                "Row",
                "Mbit/s",
                "Keel (range)",
                "UCX by default",
                "UCX at its best",
                *VERSUS[2:],
                *TARGET_COLUMNS,
            ),
            [links_line(*each) for each in measured(LINK_ROWS, results)],
        ),
        Table(
            "The libfabric provider",
            (*what, "Keel", "Rival", "Which", VERSUS[-1]),
            list(fabric_lines(results)),
        ),
        Table(
            "One ucx_perftest on the drop-in and on UCX",
            (*what, *VERSUS, "Over its default", *TARGET_COLUMNS),
            [drop_in_line(*each) for each in measured(DROP_IN_ROWS, results)],
        ),
        Table(
            "From Python",
            (
                *("Work", "Over", "Unit", "Beside", "Keel", "The other", "Its mode"),
                *(VERSUS[-1], *TARGET_COLUMNS),
            ),
            list(python_lines(results)),
        ),
    ]
    return [table for table in tables if table.lines]
