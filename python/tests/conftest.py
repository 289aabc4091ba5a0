"""Workers that talk only over loopback, and helpers that run code in other processes."""

import os
import subprocess
import sys
import textwrap

import pytest

import keel

os.environ["KEEL_TCP_INTERFACES"] = "lo"


@pytest.fixture(params=["shm", "tcp"])
def settings(request):
    return {"transports": "shm,tcp" if request.param == "shm" else "tcp"}


@pytest.fixture
def pair(settings):
    """Two connected endpoints. Their workers have progress threads, so one thread can use both."""
    with keel.Worker(settings) as server, keel.Worker(settings) as client:
        with server.listen("127.0.0.1:0") as listener:
            near = client.connect(f"127.0.0.1:{listener.port}")
            far = listener.accept()
        assert near.info.transport == settings["transports"][:3]
        near.worker, far.worker = client, server
        yield near, far


@pytest.fixture
def start():
    """Starts Python code in a process of its own, which the test's end kills."""
    processes = []

    def start(code, *arguments):
        command = [sys.executable, "-u", "-c", textwrap.dedent(code), *map(str, arguments)]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        processes.append(subprocess.Popen(command, text=True, **pipes))
        return processes[-1]

    yield start
    for process in processes:
        with process:
            process.kill()


@pytest.fixture
def run(start):
    """Runs Python code, which must end well and with no complaint, and gives its output."""

    def run(code):
        process = start(code)
        output, errors = process.communicate(timeout=60)
        assert (process.returncode, errors) == (0, "")
        return output

    return run


@pytest.fixture
def remote(start, settings):
    """A server in another process, its address, and the key of its 64 MiB, which hold sevens."""
    server = start(
        """
        import sys, keel
        worker = keel.Worker({"transports": sys.argv[1]})
        region = worker.register(bytearray([7]) * (64 << 20))
        print(worker.address.hex(), region.key.hex())
        input()
        """,
        settings["transports"],
    )
    address, key = map(bytes.fromhex, server.stdout.readline().split())
    return server, address, keel.RemoteKey(key)
