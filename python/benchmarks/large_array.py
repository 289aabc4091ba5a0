"""Sends one NumPy array again and again, as `keel-perf tag-bw --window 1` sends its buffer."""

import argparse
import mmap

import numpy as np
from harness import Side, Work, parser_for, require_transport, serve_in_pair

import keel


class Stream(Work):
    def __init__(self, side: Side, options: argparse.Namespace) -> None:
        self.is_initiator = side.is_initiator
        self.worker = keel.Worker()
        self.endpoint = self.worker.connect(side.swap(self.worker.address))
        require_transport(self.endpoint.info.transport, options)
        # NumPy's own memory would have huge pages, which keel-perf's buffers lack.
        pages = mmap.mmap(-1, options.size, flags=mmap.MAP_PRIVATE)
        self.array = np.frombuffer(pages, np.uint64)
        self.expected = np.arange(self.array.size, dtype=np.uint64)
        self.array[:] = self.expected

    def run(self, iterations: int) -> None:
        if self.is_initiator:
            for _ in range(iterations):
                self.endpoint.send(self.array)
            self.endpoint.receive()
        else:
            for _ in range(iterations):
                self.endpoint.receive_into(self.array)
            self.endpoint.send(b"")

    def clear(self) -> None:
        if not self.is_initiator:
            self.array[:] = 0

    def is_right(self) -> bool:
        return np.array_equal(self.array, self.expected)


def main() -> None:
    options = parser_for(__doc__, ["keel"]).parse_args()
    serve_in_pair(options, lambda side: Stream(side, options))


if __name__ == "__main__":
    main()
