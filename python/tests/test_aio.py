"""The asyncio form."""

import asyncio
import contextlib
import functools
import os
import selectors
import signal

import numpy as np
import pytest

import keel
import keel.aio

LARGE = 5 << 20


def in_loop(test):
    @functools.wraps(test)
    def run(**arguments):
        asyncio.run(test(**arguments))

    return run


@contextlib.asynccontextmanager
async def connected(settings):
    async with keel.aio.Worker(settings) as server, keel.aio.Worker(settings) as client:
        with server.listen("127.0.0.1:0") as listener:
            near = await client.connect(f"127.0.0.1:{listener.port}")
            far = await listener.accept()
        near.worker, far.worker = client, server
        yield near, far


async def until(condition):
    while not condition():
        await asyncio.sleep(0)


def stop(process):
    process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, process.pid, os.WSTOPPED)


@in_loop
async def test_every_kind_of_operation_runs_at_once(settings):
    data = np.random.default_rng(0).bytes(LARGE)
    streamed, got, active = bytearray(LARGE), bytearray(LARGE), bytearray(LARGE)
    async with connected(settings) as (near, far):
        key = keel.RemoteKey(far.worker.register(bytearray(LARGE)).key)
        inbox = far.worker.inbox(1)

        async def access():
            await near.put(data, key)
            await near.get(got, key)

        async def serve():
            async for message in inbox:
                await message.read_into(active)
                inbox.close()

        message, *_ = await asyncio.gather(
            far.receive(5),
            near.send_frames([b"head", data], 5),
            far.receive_stream_into(streamed, wait_all=True),
            near.send_stream(data),
            near.send_active(1, data=data),
            serve(),
            access(),
        )
    assert message.frames()[1] == streamed == got == active == data


@pytest.mark.parametrize("has_buffer", [False, True])
@in_loop
async def test_a_receive_that_is_cancelled_too_late_loses_no_message(settings, has_buffer):
    async with connected(settings) as (near, far):
        first = asyncio.create_task(far.receive_into(bytearray(9)) if has_buffer else far.receive())
        second = asyncio.create_task(far.receive())
        await asyncio.sleep(0)
        await near.send(b"only one")
        await until(lambda: far.counters()["messages_received"])
        assert first.cancel()
        assert (await second).data == b"only one"
        assert first.cancelled()


@in_loop
async def test_a_cancelled_get_frees_its_buffer_while_the_peer_is_stopped(remote, settings):
    server, address, key = remote
    async with keel.aio.Worker(settings, grace=3600) as worker:
        endpoint = await worker.connect(address)
        buffer = np.zeros(key.size, np.uint8)
        fetch = asyncio.create_task(endpoint.get(buffer, key))
        await until(lambda: buffer[0])
        stop(server)
        fetch.cancel()
        await asyncio.wait([fetch])
        buffer[:] = 0
        server.send_signal(signal.SIGCONT)
        await endpoint.get(word := bytearray(1), key)
        assert (word[0], buffer.any()) == (7, False)


@in_loop
async def test_a_peer_that_holds_a_buffer_past_the_grace_loses_its_endpoint(remote, settings):
    server, address, _ = remote
    async with keel.aio.Worker(settings, grace=0.01) as worker:
        endpoint = await worker.connect(address)
        stop(server)
        buffer = bytearray(LARGE)
        with pytest.raises(TimeoutError) as caught:
            await endpoint.send(buffer, timeout=0.01)
        buffer.clear()
        assert (caught.value.status, endpoint.info.state) == ("outcome_unknown", "failed")


@in_loop
async def test_operations_that_end_at_once_starve_no_other_task(settings):
    async with connected(settings) as (near, _):
        other = asyncio.create_task(asyncio.sleep(0))
        for _ in range(300):
            await near.send(b"")
        assert other.done()


@in_loop
async def test_closing_the_worker_wakes_its_tasks():
    worker = keel.aio.Worker()
    waits = worker.receive(), worker.listen("127.0.0.1:0").accept(), worker.inbox(1).receive()
    outcomes = asyncio.gather(*waits, return_exceptions=True)
    await asyncio.sleep(0)
    await worker.close()
    assert [error.cause for error in await outcomes] == ["aborted"] * 3


@in_loop
async def test_a_worker_that_is_collected_closes_in_order_without_blocking_its_loop(settings):
    async with keel.aio.Worker(settings) as server, server.listen("127.0.0.1:0") as listener:
        await keel.aio.Worker(settings).connect(f"127.0.0.1:{listener.port}")
        with pytest.raises(keel.ClosedError):
            await (await listener.accept()).receive()


def test_an_idle_worker_lets_its_loop_sleep(settings):
    class Counting(selectors.DefaultSelector):
        turns = 0

        def select(self, timeout=None):
            self.turns += 1
            return super().select(timeout)

    async def idle():
        async with connected(settings) as (near, _):
            before = selector.turns
            with pytest.raises(TimeoutError):
                await near.receive(timeout=0.3)
            return selector.turns - before

    selector = Counting()
    with contextlib.closing(asyncio.SelectorEventLoop(selector)) as loop:
        assert loop.run_until_complete(idle()) < 100


@in_loop
async def test_a_cancel_that_is_not_awaited_reorders_and_loses_nothing(settings):
    async with connected(settings) as (near, far):
        inbox = far.worker.inbox(1)
        first = asyncio.create_task(far.receive())
        await asyncio.sleep(0)
        for data in (b"1", b"2"):
            await near.send(data)
        await until(lambda: far.counters()["messages_received"] == 2 or first.done())
        if first.cancel():
            assert (await far.receive()).data == b"1"
        assert (await far.receive()).data == b"2"

        filling = asyncio.create_task(far.receive_stream_into(bytearray(100), wait_all=True))
        await near.send_stream(b"AAAA")
        await until(lambda: far.counters()["stream_bytes_received"])
        await asyncio.sleep(0)
        filling.cancel()
        await near.send_stream(b"BBBB")
        await far.receive_stream_into(buffer := bytearray(8), wait_all=True)
        assert buffer == b"AAAABBBB"

        sent = asyncio.create_task(near.send_active(1, data=bytes([3]) * LARGE))
        message = await inbox.receive()
        reading = asyncio.create_task(message.read_into(bytearray(LARGE)))
        await asyncio.sleep(0)
        assert reading.cancel()
        await asyncio.wait([reading, sent])
        assert await message.read() == bytes([3]) * LARGE
