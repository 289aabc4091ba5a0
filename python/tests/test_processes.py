"""Threads, signals, forks and the interpreter's exit."""

import pickle
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

import keel


def test_threads_share_a_worker_and_wait_without_the_gil(pair):
    near, far = pair

    def echo(tag):
        for _ in range(200):
            far.send(far.receive(tag).data, tag)

    def ask(tag):
        for count in range(200):
            data = bytes([tag]) * count**2
            near.send(data, tag)
            assert near.receive(tag).data == data

    with ThreadPoolExecutor(6) as pool:
        for future in [pool.submit(role, tag) for role in (echo, ask) for tag in range(3)]:
            future.result()


def test_closing_a_worker_ends_the_waits_of_other_threads():
    worker = keel.Worker()
    waits = [worker.receive, worker.listen("127.0.0.1:0").accept, worker.inbox(1).receive]
    with ThreadPoolExecutor(3) as pool:
        futures = [pool.submit(wait) for wait in waits]
        while "receive from anybody" not in worker.snapshot():
            assert not futures[0].done()
        worker.close()
        assert [future.exception().cause for future in futures] == ["aborted"] * 3


def test_ctrl_c_ends_a_wait_and_gives_the_buffer_back(start):
    process = start("""
        import signal, threading, keel
        signal.signal(signal.SIGINT, signal.default_int_handler)
        worker = keel.Worker()
        def tell():
            while "receive from anybody" not in worker.snapshot():
                pass
            print("waiting")
        threading.Thread(target=tell).start()
        try:
            worker.receive_into(buffer := bytearray(8))
        except KeyboardInterrupt:
            buffer.clear()
            worker.connect(worker.address).send(b"usable")
            print(bytes(worker.receive().data).decode())
    """)
    assert process.stdout.readline() == "waiting\n"
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=60) == ("usable\n", "")


def test_no_receive_stays_posted_wherever_a_signal_handler_raises(run):
    output = run("""
        import random, signal, keel
        def interrupt(*_):
            raise KeyboardInterrupt
        signal.signal(signal.SIGALRM, interrupt)
        random.seed(1)
        kept = []  # as a debugger does, with their frames
        with keel.Worker() as worker:
            for count in range(100):
                try:
                    signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-6, 2e-5))
                    worker.receive_into(bytearray(1)) if count % 2 else worker.receive()
                except KeyboardInterrupt as error:
                    kept.append(error)
            print("receive from" in worker.snapshot())
    """)
    assert output == "False\n"


def test_a_forked_child_cannot_disturb_its_parents_worker(run):
    output = run("""
        import gc, os, sys, warnings, keel
        warnings.simplefilter("ignore", DeprecationWarning)
        worker = keel.Worker()
        memory = worker.allocate(4096).memory
        memory[0] = 7
        endpoint = worker.connect(worker.address)
        received = worker.start_receive_into(bytearray(2))
        if os.fork() == 0:
            for use in (lambda: endpoint.send(b""), received.result, worker.receive):
                try:
                    use()
                except keel.InvalidArgumentError as error:
                    print("fork" in str(error))
            with keel.Worker() as own:
                own.connect(own.address).send(memory[:1])
                print(own.receive().data[0])
            del worker, endpoint, received, memory, use
            gc.collect()
            sys.exit()
        print(os.wait()[1])
        endpoint.send(b"ok")
        print(received.result().size, memory[0])
    """)
    assert output.split() == ["True", "True", "True", "7", "0", "2", "7"]


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_children_of_multiprocessing_reach_their_parent(run, method):
    child = (
        "import keel; keel.kept = keel.Worker().connect(address); keel.kept.send(b'from a child')"
    )
    output = run(f"""
        import multiprocessing, warnings, keel
        warnings.simplefilter("ignore", DeprecationWarning)
        with keel.Worker() as worker:
            arguments = {child!r}, dict(address=worker.address)
            child = multiprocessing.get_context({method!r}).Process(target=exec, args=arguments)
            child.start()
            message = worker.receive()
            print(bytes(message.data).decode())
            try:
                message.source.receive()
            except keel.ClosedError:
                child.join()
            print(child.exitcode)
    """)
    assert output == "from a child\n0\n"


def test_exit_is_quiet_whatever_is_still_going_on(run):
    output = run("""
        import asyncio, threading, keel, keel.aio, keel.sim
        worker = keel.Worker()
        region = worker.allocate(4096).memory
        received = worker.start_receive_into(bytearray(8), tag=1)
        def churn():
            while True:
                keel.Worker().close()
        for target in (worker.receive, worker.listen("127.0.0.1:0").accept, churn):
            threading.Thread(target=target, daemon=True).start()
        async def leave_open():
            return keel.aio.Worker()
        left = asyncio.run(leave_open())
        world = keel.sim.World(1)
        simulated = world.add_worker("a")
        world.spawn(simulated, simulated.receive)
        print(world.run())
        def simulate():
            endless = keel.sim.World(2)
            def again():
                endless.after(1, again)
            again()
            started.set()
            endless.run()
        started = threading.Event()
        threading.Thread(target=simulate, daemon=True).start()
        started.wait()
    """)
    assert output == "False\n"


def test_what_was_sent_before_exit_arrives(start, settings):
    with keel.Worker(settings) as worker:
        listener = worker.listen("127.0.0.1:0")
        code = """
            import sys, keel
            endpoint = keel.Worker().connect(sys.argv[1])
            for count in range(1000):
                endpoint.send(bytes(100), count)
        """
        client = start(code, f"127.0.0.1:{listener.port}")
        endpoint = listener.accept()
        assert client.wait() == 0
        assert [endpoint.receive(None).tag for _ in range(1000)] == [*range(1000)]
        with pytest.raises(keel.ClosedError):
            endpoint.receive()


def test_a_worker_is_not_pickled():
    with keel.Worker() as worker, pytest.raises(TypeError, match="address"):
        pickle.dumps(worker)
