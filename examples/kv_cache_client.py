"""Fetches blocks from kv_cache_server.py. It gives one fetch up, and reuses the buffer at once.

Usage: python kv_cache_client.py HOST:PORT [ROUNDS]
"""

import asyncio
import contextlib
import sys

import numpy as np

import keel
import keel.aio

BLOCK_BYTES = 32 * 1024
FETCHED = 1  # the ID of the notification that follows a fetch
EMPTY = 0xFFFFFFFF


async def main(host_port: str, rounds: int) -> None:
    async with (
        keel.aio.Worker() as worker,
        await worker.connect(host_port, greeting=b"decoder", timeout=10) as server,
    ):
        key = keel.RemoteKey((await server.receive(timeout=10)).data)
        count = key.size // BLOCK_BYTES
        slots = np.empty((count, BLOCK_BYTES // 4), np.uint32)
        # Both sides' blocks are described once. A fetch then says which go where.
        table = keel.BlockList(slots, [(key, n * BLOCK_BYTES, BLOCK_BYTES) for n in range(count)])
        random = np.random.default_rng(0)

        for _ in range(rounds):
            slots[:, 0] = EMPTY
            unwanted = table.select(range(count), random.permutation(count).tolist())
            fetch = asyncio.create_task(server.get_batch(unwanted, notify=(FETCHED, b"unwanted")))
            while slots[0, 0] == EMPTY and not fetch.done():
                await asyncio.sleep(0)
            fetch.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await fetch
            print(f"cancelled after {np.sum(slots[:, 0] != EMPTY)} of {count} blocks", flush=True)

            # Nothing of that fetch can arrive any more, so the slots are free for the next one.
            wanted = random.permutation(count)
            batch = table.select(range(count), wanted.tolist())
            await server.get_batch(batch, notify=(FETCHED, b"wanted"), timeout=60)
            if not (slots == wanted[:, None]).all():
                sys.exit("a slot holds the wrong block")
            print(f"fetched {count} blocks", flush=True)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], int(sys.argv[2]) if len(sys.argv) > 2 else 1))
