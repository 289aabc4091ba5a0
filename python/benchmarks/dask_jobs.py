"""Runs a job on a square array of float64, in a Dask cluster of two workers with a thread each.

One worker holds the upper half of the array, and the other the lower. So for both jobs, half of the
array or more must go from one to the other. An iteration is one job, until its result is in memory.
"""

import math
import os
import tempfile
import time
from importlib import import_module
from typing import Any

import numpy as np
from harness import parser_for, report, requested_iterations
from numpy.typing import NDArray

# The chunks of the input along each axis.
GRIDS = {"transpose": (4, 4), "rechunk": (8, 1)}
# The weights of an element's row and column in its value.
INPUT_WEIGHTS = 65536, 1
RESULT_WEIGHTS = {"transpose": (65537, 65537), "rechunk": INPUT_WEIGHTS}
Span = tuple[int, int]


def values(weights: tuple[int, int], rows: Span, columns: Span) -> NDArray[np.float64]:
    down, across = (np.arange(*span, dtype=np.float64) for span in (rows, columns))
    return np.add.outer(down * weights[0], across * weights[1])


def is_right(
    chunk: NDArray[np.float64], weights: tuple[int, int], block_info: list[dict[str, Any]]
) -> NDArray[np.bool_]:
    expected = values(weights, *block_info[0]["array-location"])
    return np.full((1, 1), np.array_equal(chunk, expected))


class Jobs:
    def __init__(self, protocol: str, job: str, size: int, scratch: str) -> None:
        self.distributed = import_module("distributed")
        self.job = job
        self.edge = math.isqrt(size // 8)
        self.cluster = self.distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            protocol=protocol,
            host="127.0.0.1",
            dashboard_address=None,
            local_directory=scratch,
        )
        self.client = self.distributed.Client(self.cluster)
        self.workers = sorted(self.client.nthreads())

    def make_input(self) -> Any:  # noqa: ANN401 - Dask's arrays have no types
        """A job leaves copies of its input on both workers, so each job needs a new one."""
        arrays = import_module("dask.array")
        height, width = (self.edge // count for count in GRIDS[self.job])

        def chunk(top: int, left: int) -> object:
            spans = (top, top + height), (left, left + width)
            worker = self.workers[2 * top // self.edge]
            future = self.client.submit(values, INPUT_WEIGHTS, *spans, workers=worker, pure=False)
            return arrays.from_delayed(future, (height, width), np.float64)

        tops, lefts = range(0, self.edge, height), range(0, self.edge, width)
        x = arrays.block([[chunk(top, left) for left in lefts] for top in tops]).persist()
        self.distributed.wait(x)
        return x

    def time_one(self) -> float:
        x = self.make_input()
        started = time.perf_counter()
        # The method "p2p" would go through the disk.
        y = x + x.T if self.job == "transpose" else x.rechunk(x.chunks[::-1], method="tasks")
        y = y.persist()
        self.distributed.wait(y)
        seconds = time.perf_counter() - started
        checks = y.map_blocks(
            is_right, RESULT_WEIGHTS[self.job], chunks=(1, 1), meta=np.empty((0, 0), np.bool_)
        )
        if not checks.compute().all():
            raise RuntimeError("the job's result is wrong")
        return seconds


def main() -> None:
    parser = parser_for(__doc__, ("keel", "tcp"))
    parser.add_argument("--job", choices=list(GRIDS), required=True)
    options = parser.parse_args()
    os.sched_setaffinity(0, options.cpus)
    with tempfile.TemporaryDirectory() as scratch:
        jobs = Jobs(options.library, options.job, options.size, scratch)
        with jobs.cluster, jobs.client:
            for iterations in requested_iterations():
                report(sum(jobs.time_one() for _ in range(iterations)))


if __name__ == "__main__":
    main()
