"""The samples of contrib/compare's rows, and the file of JSON lines that keeps them."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

from lib.contenders import RunError


@dataclass(frozen=True)
class Record:
    row: str
    transport: str
    unit: str
    # For each contender, one value for each round.
    samples: dict[str, list[float]]

    def line(self) -> str:
        return json.dumps(asdict(self))


# The key is the row and the transport.
Results = dict[tuple[str, str], Record]


def latest(records: Iterable[Record]) -> Results:
    return {(record.row, record.transport): record for record in records}


def append(path: Path, record: Record) -> None:
    with path.open("a", encoding="utf-8") as file:
        print(record.line(), file=file)


def parse(line: str) -> Record:
    record = Record(**json.loads(line))
    counts = {len(values) for values in record.samples.values()}
    numbers = (isinstance(value, int | float) for each in record.samples.values() for value in each)
    if len(counts) != 1 or 0 in counts or not all(numbers):
        raise ValueError("each contender needs a number for every round")
    return record


def load(path: Path) -> Iterator[Record]:
    for number, line in enumerate(path.read_text("utf-8", "replace").splitlines(), start=1):
        try:
            if line.strip():
                yield parse(line)
        except (ValueError, TypeError, AttributeError) as error:
            raise RunError(f"{path}:{number}: --save has not written this line: {error}") from error
