"""Serves a KV cache: blocks of memory that clients fetch by themselves, many in one request.

Usage: python kv_cache_server.py HOST:PORT
"""

import asyncio
import sys

import numpy as np

import keel
import keel.aio

BLOCK_COUNT = 4096
BLOCK_BYTES = 32 * 1024
FETCHED = 1  # the ID of the notification that follows a fetch


async def serve(client: keel.aio.Endpoint, key: bytes) -> None:
    """Gives the client the cache's key, and waits until it has gone."""
    try:
        async with client:
            client.set_name(client.greeting.decode(errors="replace"))
            await client.send(key)
            await client.receive()
    except keel.ClosedError:
        print("a client has left", flush=True)
    except keel.Error as error:
        print(f"a client is lost: {error}", flush=True)


async def log_fetches(inbox: keel.aio.Inbox) -> None:
    """A real server would now be free to evict those blocks."""
    async for notification in inbox:
        print(f"fetched: {notification.header!r}", flush=True)


async def main(host_port: str) -> None:
    async with keel.aio.Worker(name="cache") as worker:
        # Clients on this host read allocated memory directly, and others by RDMA or over TCP.
        cache = worker.allocate(BLOCK_COUNT * BLOCK_BYTES, writable=False)
        blocks = np.frombuffer(cache.memory, np.uint32).reshape(BLOCK_COUNT, -1)
        blocks[:] = np.arange(BLOCK_COUNT)[:, None]

        tasks = {asyncio.create_task(log_fetches(worker.inbox(FETCHED)))}
        with worker.listen(host_port) as listener:
            print(f"listening on port {listener.port}", flush=True)
            async for client in listener:
                task = asyncio.create_task(serve(client, cache.key))
                tasks.add(task)
                task.add_done_callback(tasks.remove)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
