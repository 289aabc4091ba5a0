"""Recovery code in the simulator."""

import asyncio
import threading

import pytest

import keel
import keel.sim


def ask_until_answered(seed):
    """A client asks a server that crashes at a random time, and comes back. Returns a log."""
    log = []
    with keel.sim.World(seed) as world:
        server, client = world.add_worker("server"), world.add_worker("client")

        def serve(worker):
            worker.listen(":4000")
            try:
                while True:
                    message = worker.receive()
                    message.source.send(bytes(message.data).upper())
            except keel.sim.Crashed:
                log.append("crashed")
                raise

        def restart():
            successor = world.restart(server)
            world.spawn(successor, lambda: serve(successor))

        def ask():
            answers = 0
            while answers < 20:
                try:
                    with client.connect("server:4000", timeout=5) as endpoint:
                        while answers < 20:
                            endpoint.send(b"question")
                            assert endpoint.receive(timeout=5).data == b"QUESTION"
                            answers += 1
                except keel.Error as error:
                    log.append((error.cause, world.now()))
                    world.run_for(0.1)
            log.append("answered")

        world.spawn(server, lambda: serve(server))
        world.spawn(client, ask)
        world.after(world.random(300) * 1e-6, restart)
        assert not world.run(), "the server still waits"
        return list(log)


def test_recovery_code_is_tested_by_seed():
    logs = [ask_until_answered(seed) for seed in range(30)]
    assert all(log[-1] == "answered" for log in logs)
    assert any("crashed" in log and len(log) > 2 for log in logs)
    assert logs == [ask_until_answered(seed) for seed in range(30)]


def test_a_rule_aims_a_crash_at_one_packet():
    with keel.sim.World(1) as world:
        one, other = world.add_worker("one"), world.add_worker("other")
        endpoint = one.connect(other.address)
        seen = []
        world.add_rule(
            other, packet="rtr", when="before_send", fault="crash", then=lambda: seen.append(1)
        )
        world.add_rule(
            other, packet="fin", when="before_send", fault="crash", then=lambda: seen.append(1)
        )
        other.start_receive_into(bytearray(100_000))
        with pytest.raises(keel.EndpointError) as caught:
            endpoint.send(bytes(100_000))
        assert (caught.value.status, seen) == ("outcome_unknown", [1])


def test_a_tasks_exception_and_a_deadlock_come_out():
    with keel.sim.World(1) as world:
        worker = world.add_worker("one")
        world.spawn(worker, lambda: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            world.run()
        with pytest.raises(keel.TimedOutError, match="nothing more can happen"):
            worker.receive()
    with pytest.raises(keel.EndpointError, match="closed"):
        worker.receive()


def test_a_running_world_refuses_other_threads_and_its_own_close():
    refusals = []

    def refused(call):
        try:
            call()
        except RuntimeError as error:
            refusals.append(str(error))

    def intrude():
        refused(world.close)
        thread = threading.Thread(target=refused, args=[worker.counters])
        thread.start()
        thread.join()

    with keel.sim.World(1) as world:
        worker = world.add_worker("one")
        world.after(1, intrude)
        world.run()
    assert [text.split()[1] for text in refusals] == ["world", "thread"]


@pytest.mark.parametrize("seed", range(5))
def test_asyncio_code_runs_in_virtual_time(seed):
    async def main():
        one, other = world.add_async_worker("one"), world.add_async_worker("other")
        endpoint = await one.connect(other.address)
        world.partition(one, other)
        world.after(2, lambda: world.heal(one, other))
        start = world.now()
        message, _ = await asyncio.gather(other.receive(), endpoint.send(bytes(100_000)))
        assert (message.size, world.now() - start >= 2) == (100_000, True)

        await asyncio.sleep(3600)
        waiting = asyncio.create_task(other.receive())
        await asyncio.sleep(0)
        world.restart(other)
        with pytest.raises(keel.EndpointError):
            await waiting
        with pytest.raises(keel.EndpointError):
            await endpoint.receive()
        await one.receive()

    with keel.sim.World(seed) as world:
        with pytest.raises(keel.TimedOutError, match="nothing more can happen"):
            world.run_async(main())
        assert world.now() > 3600
