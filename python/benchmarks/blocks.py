"""Gets or puts blocks that are scattered on both sides. An iteration is one batch of them all.

Each side has a pool with room for twice as many blocks, and uses a random half in a random order.
Every library gets the same places, and prepares whatever it can before the clock starts.
"""

import argparse
import json
import os
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module

import numpy as np
from harness import Side, Work, parser_for, require_transport, serve_in_pair
from numpy.typing import NDArray

BLOCK_BYTES = 32 << 10
BLOCK_WORDS = BLOCK_BYTES // 8
PAGE_BYTES = 4096


def page_aligned(size: int) -> memoryview:
    memory = np.empty(size + PAGE_BYTES, np.uint8)
    start = -memory.ctypes.data % PAGE_BYTES
    return memory[start : start + size].data


class Blocks(Work):
    """The pool of one side. Each word of the source's pool holds its own index, plus one."""

    def __init__(self, side: Side, options: argparse.Namespace, memory: memoryview) -> None:
        self.side = side
        self.is_get = options.operation == "get"
        self.is_destination = side.is_initiator == self.is_get
        self.pool = np.frombuffer(memory, np.uint64).reshape(-1, BLOCK_WORDS)
        self.address = self.pool.ctypes.data
        count = options.size // BLOCK_BYTES
        self.local, self.remote = (
            np.arange(count)
            if options.contiguous
            else np.random.default_rng(seed).permutation(len(self.pool))[:count]
            for seed in (1, 2)
        )
        self.sources, self.destinations = (
            (self.remote, self.local) if self.is_get else (self.local, self.remote)
        )
        self.words = np.arange(1, BLOCK_WORDS + 1, dtype=np.uint64)
        self.is_first_check = True
        if self.is_destination:
            self.pool[:] = 0
        else:
            np.add(self.starts(np.arange(len(self.pool))), self.words, out=self.pool)

    @staticmethod
    def starts(places: NDArray[np.int64]) -> NDArray[np.uint64]:
        return (places * BLOCK_WORDS).astype(np.uint64).reshape(-1, 1)

    def clear(self) -> None:
        if self.is_destination:
            self.pool[:, [0, -1]] = 0

    def is_right(self) -> bool:
        """The first check reads every byte of the blocks, and the later ones each block's ends."""
        if not self.is_destination:
            return True
        words = slice(None, None, 1 if self.is_first_check else BLOCK_WORDS - 1)
        self.is_first_check = False
        return all(
            np.array_equal(self.pool[place, words], start + self.words[words])
            for place, start in zip(self.destinations, self.starts(self.sources), strict=True)
        )


class Keel(Blocks):
    """The responder's progress thread serves whatever needs its help."""

    def __init__(self, side: Side, options: argparse.Namespace) -> None:
        import keel

        self.worker = keel.Worker()
        if options.allocated and not side.is_initiator:
            region = self.worker.allocate(2 * options.size)
            memory = region.memory
        else:
            memory = page_aligned(2 * options.size)
            region = self.worker.register(memory)
        super().__init__(side, options, memory)
        address, key = side.swap(self.worker.address), keel.RemoteKey(side.swap(region.key))
        if not side.is_initiator:
            return
        endpoint = self.worker.connect(address)
        require_transport(endpoint.info.transport, options)
        self.transfer: Callable[[], None]
        if options.contiguous:
            whole = memory[: options.size]
            self.transfer = partial(endpoint.get if self.is_get else endpoint.put, whole, key)
        else:
            remote = ((key, at, BLOCK_BYTES) for at in range(0, len(memory), BLOCK_BYTES))
            blocks = keel.BlockList(self.pool, remote)
            batch = blocks.select(self.local.tolist(), self.remote.tolist())
            self.transfer = partial(
                endpoint.get_batch if self.is_get else endpoint.put_batch, batch
            )

    def run(self, iterations: int) -> None:
        for _ in range(iterations if self.side.is_initiator else 0):
            self.transfer()


class Nixl(Blocks):
    """NIXL on UCX, with one prepared request. The sides swap its metadata, so it has no server."""

    def __init__(self, side: Side, options: argparse.Namespace) -> None:
        super().__init__(side, options, page_aligned(2 * options.size))
        nixl = import_module("nixl_cu12")
        parameters = dict(each.split("=", 1) for each in options.parameter)
        self.is_polled = options.polled
        self.has_pool = "num_threads" in parameters
        config = nixl.nixl_agent_config(enable_prog_thread=not options.polled, backends=[])
        self.agent = nixl.nixl_agent("initiator" if side.is_initiator else "responder", config)
        self.agent.create_backend("UCX", parameters)
        self.agent.register_memory([(self.address, self.pool.nbytes, 0, "")], "DRAM")
        other = self.agent.add_remote_agent(side.swap(self.agent.get_agent_metadata()))
        other_address = int(side.swap(b"%d" % self.address))
        if not side.is_initiator:
            return
        offsets = range(0, self.pool.nbytes, BLOCK_BYTES)
        self.lists = [
            self.agent.prep_xfer_dlist(
                name, [(base + at, BLOCK_BYTES, 0) for at in offsets], "DRAM"
            )
            for name, base in (("", self.address), (other, other_address))
        ]
        self.request = self.agent.make_prepped_xfer(
            "READ" if self.is_get else "WRITE",
            *(self.lists[0], self.local.tolist()),
            *(self.lists[1], self.remote.tolist()),
        )

    def run(self, iterations: int) -> None:
        if self.side.is_initiator:
            for _ in range(iterations):
                self.transfer()
            return
        while self.is_polled and not self.side.is_awaited():
            for _ in range(1000):
                self.agent.get_new_notifs()

    def transfer(self) -> None:
        state = self.agent.transfer(self.request)
        while state == "PROC":
            if self.has_pool:
                time.sleep(0.0005)  # Spinning would take a core from the pool's threads.
            state = self.agent.check_xfer_state(self.request)
        if state != "DONE":
            raise RuntimeError(f"NIXL's transfer has ended in the state {state}")


class Mooncake(Blocks):
    """Mooncake's transfer engine, with its peer-to-peer handshake in place of a metadata server."""

    def __init__(self, side: Side, options: argparse.Namespace) -> None:
        super().__init__(side, options, page_aligned(2 * options.size))
        engine = self.engine = import_module("mooncake.engine").TransferEngine()
        self.require(engine.initialize("127.0.0.1", "P2PHANDSHAKE", "tcp", ""))
        self.require(engine.register_memory(self.address, self.pool.nbytes))
        own = json.dumps([engine.get_rpc_port(), self.address])
        port, other_address = json.loads(side.swap(own.encode()))
        self.transfer = partial(
            engine.batch_transfer_sync_read if self.is_get else engine.batch_transfer_sync_write,
            f"127.0.0.1:{port}",
            (self.address + self.local * BLOCK_BYTES).tolist(),
            (other_address + self.remote * BLOCK_BYTES).tolist(),
            [BLOCK_BYTES] * len(self.local),
        )
        if options.yielding:
            os.nice(19)  # On Linux, this is for the calling thread alone.

    @staticmethod
    def require(status: int) -> None:
        if status != 0:
            raise RuntimeError(f"Mooncake has returned {status}")

    def run(self, iterations: int) -> None:
        for _ in range(iterations if self.side.is_initiator else 0):
            self.require(self.transfer())


LIBRARIES: dict[str, Callable[[Side, argparse.Namespace], Blocks]] = {
    "keel": Keel,
    "nixl": Nixl,
    "mooncake": Mooncake,
}


def main() -> None:
    parser = parser_for(__doc__, LIBRARIES)
    add = parser.add_argument
    add("--operation", choices=("get", "put"), required=True)
    add("--contiguous", action="store_true", help="as many bytes, in one piece")
    add("--allocated", action="store_true", help="Keel allocates the responder's pool")
    add("--polled", action="store_true", help="NIXL has no progress thread")
    add("--parameter", action="append", default=[], metavar="NAME=VALUE", help="of NIXL's backend")
    add("--yielding", action="store_true", help="Mooncake's spinning caller has a low priority")
    options = parser.parse_args()
    serve_in_pair(options, lambda side: LIBRARIES[options.library](side, options))


if __name__ == "__main__":
    main()
