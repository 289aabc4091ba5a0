"""Makes two hosts out of network namespaces, and joins them by links of limited rates."""

import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from lib.contenders import RUN_LIMIT_S, Host, Hosts, RunError, output_of

# A link that has been idle may send this much at once. It holds the kernel's largest segment.
BURST_BYTES = 128 << 10
LONGEST_QUEUE_MS = 20


def device_of(link: int) -> str:
    return f"eth{link}"


@contextmanager
def new_host(address: str) -> Iterator[Host]:
    """Its namespaces last as long as a process that reads from this one, so none is left over."""
    # UCX finds its devices in /sys, which shows the network of whoever mounted it.
    script = "mount -t sysfs sysfs /sys && ip link set lo up && echo ready && exec cat"
    with subprocess.Popen(
        ["unshare", "--net", "--mount", "sh", "-c", script],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as holder:
        if (line := holder.stdout.readline() if holder.stdout else "") != "ready\n":
            raise RunError(f"cannot make a network namespace with its own /sys: {line.strip()}")
        yield Host(address, holder.pid)


def await_link(host: Host, device: str) -> None:
    """The kernel may take a second to report a carrier, and until then UCX ignores the device."""
    give_up = time.monotonic() + RUN_LIMIT_S
    while output_of(host.command(["cat", f"/sys/class/net/{device}/operstate"])) != "up\n":
        if time.monotonic() > give_up:
            raise RunError(f"the link {device} did not come up")
        time.sleep(0.05)


@contextmanager
def linked_hosts(rates_mbit: Sequence[int]) -> Iterator[Hosts]:
    """Each link has its own subnet, and its rate in each direction. `address` is on the first."""
    with new_host("10.0.0.1") as server, new_host("10.0.0.2") as client:
        for link, rate in enumerate(rates_mbit):
            device = device_of(link)
            peer = f"peer name {device} netns {client.pid}"
            output_of(server.command(f"ip link add {device} type veth {peer}".split()))
            limit = f"rate {rate}mbit burst {BURST_BYTES} latency {LONGEST_QUEUE_MS}ms"
            for number, host in enumerate((server, client), start=1):
                for line in (
                    f"ip address add 10.0.{link}.{number}/24 dev {device}",
                    f"tc qdisc add dev {device} root tbf {limit}",
                    f"ip link set {device} up",
                ):
                    output_of(host.command(line.split()))
            for host in server, client:
                await_link(host, device)
        yield Hosts(server, client)
