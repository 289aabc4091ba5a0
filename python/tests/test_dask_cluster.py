"""Whole Dask clusters on Keel."""

import os
import re
import signal
import subprocess
import sys

import dask
import dask.array as da
import numpy as np
import psutil
import pytest
from distributed import Client, LocalCluster, WorkerPlugin

from keel.dask import KeelComm

LOCAL = {
    "protocol": "keel",
    "host": "127.0.0.1",
    "threads_per_worker": 1,
    "dashboard_address": None,
    # Dask serves HTTP even with no dashboard, by default on every interface.
    "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    "worker_dashboard_address": "127.0.0.1:0",
}


@pytest.fixture(autouse=True)
def scratch(tmp_path):
    with dask.config.set({"temporary-directory": str(tmp_path)}):
        yield


def test_a_cluster_of_threads_computes():
    values = np.arange(250_000).reshape(500, 500)
    with LocalCluster(n_workers=2, processes=False, **LOCAL) as cluster, Client(cluster) as client:
        assert isinstance(client.scheduler_comm.comm, KeelComm)
        assert [address[:7] for address in client.nthreads()] == ["keel://"] * 2
        x = da.from_array(values, chunks=250)
        assert np.array_equal((x + x.T).compute(), values + values.T)


def test_a_program_may_leave_its_cluster_open_at_exit(run, tmp_path):
    output = run(
        f"""
        import atexit
        atexit.register(lambda: print(client.status, cluster.status.name))
        from distributed import Client, LocalCluster
        cluster = LocalCluster(n_workers=1, local_directory={str(tmp_path)!r}, **{LOCAL!r})
        client = Client(cluster)
        print(client.submit(sum, [1, 2, 3]).result())
        """
    )
    assert output.split() == ["6", "closed", "closed"]


def test_the_command_line_starts_a_scheduler_and_a_worker(tmp_path):
    processes = []

    def start(*arguments):
        command = [sys.executable, "-m", "dask", *arguments, "--host", "127.0.0.1"]
        command += ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        environment = {**os.environ, "DASK_TEMPORARY_DIRECTORY": str(tmp_path)}
        processes.append(
            subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True)
        )
        return processes[-1]

    try:
        log = start("scheduler", "--protocol", "keel", "--port", "0").stderr
        address = next(found[1] for line in log if (found := re.search(r"at: +(keel:\S+)", line)))
        start("worker", address, "--nthreads", "1", "--no-nanny")
        with Client(address) as client:
            client.wait_for_workers(1, timeout=60)
            assert client.submit(np.ones, 1 << 20).result(timeout=60).sum() == 1 << 20
            assert next(iter(client.nthreads())).startswith("keel://127.0.0.1:")
        for process in reversed(processes):
            process.send_signal(signal.SIGINT)
            errors = process.communicate(timeout=60)[1]
            assert process.returncode == 0, errors
    finally:
        for process in processes:
            with process:
                process.kill()


def test_a_shuffle_is_right_although_a_worker_is_killed_in_the_middle(tmp_path, caplog):
    evidence = tmp_path / "evidence"

    class KillInMidShuffle(WorkerPlugin):
        """Kills the worker that is first to get shards, before it has stored or confirmed them.

        The shuffle's barrier waits for that confirmation, so the transfer cannot be over.
        """

        def setup(self, worker):
            receive = worker.handlers["shuffle_receive"]

            async def receive_or_die(comm, **message):
                try:
                    file = evidence.open("x")
                except FileExistsError:
                    return await receive(**message)
                with file:
                    size = comm.endpoint.counters()["message_bytes_received"]
                    print(os.getpid(), worker.address, size, file=file)
                return os.kill(os.getpid(), signal.SIGKILL)

            worker.handlers["shuffle_receive"] = receive_or_die

    values = np.arange(2000 * 2000).reshape(2000, 2000)
    rows = da.arange(2000, chunks=250)[:, None] * 2000 + da.arange(2000, chunks=2000)
    with LocalCluster(n_workers=2, **LOCAL) as cluster, Client(cluster) as client:
        client.register_plugin(KillInMidShuffle())
        result = client.compute(rows.rechunk((2000, 250), method="p2p")).result(timeout=90)
        pid, address, size = evidence.read_text().split()
        assert address not in client.nthreads()
        assert not psutil.pid_exists(int(pid))
    assert int(size) >= values[:250, :250].nbytes, "Keel has not carried a shard"
    assert "restarted due to stimulus" in caplog.text
    assert np.array_equal(result, values)
