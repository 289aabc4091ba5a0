"""What contrib/compare measures, one kind of operation at a time, and the target for each."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

MIB = 1 << 20


@dataclass(frozen=True)
class Figures:
    """The result of one run."""

    latency_us: float
    bandwidth_mib_s: float
    messages_per_s: float


@dataclass(frozen=True)
class Metric:
    field: str
    unit: str
    lower_is_better: bool = False

    def of(self, figures: Figures) -> float:
        return float(getattr(figures, self.field))


LATENCY = Metric("latency_us", "µs", lower_is_better=True)
RATE = Metric("messages_per_s", "msg/s")
BANDWIDTH = Metric("bandwidth_mib_s", "MiB/s")


@dataclass(frozen=True)
class Target:
    """A row meets it by this lead over UCX, or by coming near what `bare_test` measures."""

    lead: float
    bare_test: str = ""


@dataclass(frozen=True)
class Row:
    name: str
    metric: Metric
    keel_test: str
    ucx_test: str
    size: int
    window: int = 1
    ucx_flags: tuple[str, ...] = ()
    # The key is the transport.
    targets: Mapping[str, Target] = field(default_factory=dict)
    # The modes of UCX that cannot run it.
    unable: tuple[str, ...] = ()
    # The rate of each link in Mbit/s, if it runs between two hosts. They meet on the first.
    links_mbit: tuple[int, ...] = ()

    @property
    def messages_per_iteration(self) -> int:
        return 2 if self.ucx_test.endswith("_lat") else 1


MESSAGE_LATENCY = {"shm": Target(1.15, "hop-lat"), "tcp": Target(1.25, "socket-lat")}
MESSAGE_RATE = {"shm": Target(2.5), "tcp": Target(10)}
TAG_BANDWIDTH = {"shm": Target(1.3), "tcp": Target(2)}
ACCESS_LATENCY = {"shm": Target(1.1), "tcp": Target(1.3)}
ACCESS_BANDWIDTH = {"shm": Target(1.1), "tcp": Target(1.1, "socket-bw")}
EVERY_SIZE = {"shm": Target(0.95), "tcp": Target(0.95)}

# keel-perf copies each active message to the user's buffer, which ucx_perftest does only with -y.
ROWS = (
    Row("tag-lat-8", LATENCY, "tag-lat", "tag_lat", 8, targets=MESSAGE_LATENCY),
    Row("tag-rate-8", RATE, "tag-bw", "tag_bw", 8, 32, targets=MESSAGE_RATE),
    Row("tag-bw-1m", BANDWIDTH, "tag-bw", "tag_bw", MIB, 32, targets=TAG_BANDWIDTH),
    Row("am-lat-8", LATENCY, "am-lat", "ucp_am_lat", 8, 1, ("-y",), MESSAGE_LATENCY),
    Row("am-rate-8", RATE, "am-bw", "ucp_am_bw", 8, 32, ("-y",), MESSAGE_RATE),
    Row("am-bw-1m", BANDWIDTH, "am-bw", "ucp_am_bw", MIB, 32, ("-y",)),
    Row("put-lat-8", LATENCY, "put-lat", "ucp_put_lat", 8, targets=ACCESS_LATENCY),
    Row("put-bw-1m", BANDWIDTH, "put-bw", "ucp_put_bw", MIB, 32, targets=ACCESS_BANDWIDTH),
    Row("get-lat-8", LATENCY, "get-lat", "ucp_get", 8, targets=ACCESS_LATENCY),
    Row("get-bw-1m", BANDWIDTH, "get-bw", "ucp_get", MIB, 32, targets=ACCESS_BANDWIDTH),
    Row(
        "fadd-lat-8",
        LATENCY,
        "fadd-lat",
        "ucp_fadd",
        8,
        targets=ACCESS_LATENCY,
        unable=("peer-failure",),
    ),
)

# The rows of the README's table, and their titles there.
HEADLINES = {
    "tag-lat-8": "Tagged latency, 8 B",
    "tag-rate-8": "Tagged rate, 8 B",
    "tag-bw-1m": "Tagged bandwidth, 1 MiB",
    "put-lat-8": "Put latency, 8 B",
    "put-bw-1m": "Put bandwidth, 1 MiB",
}


def size_label(size: int) -> str:
    """Such as "64 KiB", for a power of two."""
    power = (size.bit_length() - 1) // 10
    return f"{size >> 10 * power} {('B', 'KiB', 'MiB')[power]}"


def short_label(size: int) -> str:
    """Such as "64k", for a row's name."""
    return size_label(size).lower().replace(" ", "").rstrip("ib")


def sweep(kind: str, metric: Metric, window: int) -> tuple[Row, ...]:
    def row(size: int) -> Row:
        name = f"sweep-{kind}-{short_label(size)}"
        return Row(name, metric, f"tag-{kind}", f"tag_{kind}", size, window, targets=EVERY_SIZE)

    return tuple(row(4**power) for power in range(14))


LATENCY_SWEEP = sweep("lat", LATENCY, window=1)
BANDWIDTH_SWEEP = sweep("bw", BANDWIDTH, window=32)

# The machine's limits, measured with no library. `ucx_test` is the test that each one bounds.
LIMIT_ROWS = (
    Row("hop-lat", LATENCY, "hop-lat", "tag_lat", 8),
    Row("socket-lat", LATENCY, "socket-lat", "tag_lat", 8),
    Row("socket-bw", BANDWIDTH, "socket-bw", "tag_bw", MIB),
    Row("memcpy-bw", BANDWIDTH, "memcpy-bw", "tag_bw", MIB),
)
NO_TRANSPORT = "none"

# Ping-pongs on the libfabric provider. `keel_test` names the client that both sides run.
FABRIC_ROWS = tuple(
    Row(f"{client}-lat-{label}", LATENCY, client, "tag_lat", size)
    for client in ("fi", "ompi", "mpich")
    for label, size in (("8", 8), ("1m", MIB))
)


def drop_in_rows() -> Iterator[Row]:
    """`ucx_perftest` on both libraries. `keel_test` only tells `Mode` what kind of test it is."""

    def row(name: str, ucx_test: str, size: int, window: int) -> Row:
        metric = LATENCY if window == 1 else RATE if size == 8 else BANDWIDTH
        is_atomic = name.split("-")[0] in ("add", "fadd", "swap", "cswap")
        return Row(
            f"ucp-{name}-{short_label(size)}",
            metric,
            name,
            ucx_test,
            size,
            window,
            targets=EVERY_SIZE,
            unable=("peer-failure",) if is_atomic else (),
        )

    for kind, latency_test, bandwidth_test in (
        ("tag", "tag_lat", "tag_bw"),
        ("am", "ucp_am_lat", "ucp_am_bw"),
        ("stream", "stream_lat", "stream_bw"),
        ("put", "ucp_put_lat", "ucp_put_bw"),
        ("get", "ucp_get", "ucp_get"),
    ):
        for size in (8, 64 << 10, MIB):
            yield row(f"{kind}-lat", latency_test, size, 1)
            yield row(f"{kind}-bw", bandwidth_test, size, 32)
    yield row("add-bw", "ucp_add", 8, 32)
    for kind in ("fadd", "swap", "cswap"):
        yield row(f"{kind}-lat", f"ucp_{kind}", 8, 1)


DROP_IN_ROWS = tuple(drop_in_rows())

# Saved samples do not hold the rates, so other rates need another name.
LINK_ROWS = tuple(
    Row(f"links-{name}", BANDWIDTH, "tag-bw", "tag_bw", 4 * MIB, 32, links_mbit=rates)
    for name, rates in {
        "1": (400,),
        "2": (400, 400),
        "4": (400, 400, 400, 400),
        "4-to-1": (800, 200),
        "100-to-1": (800, 8),
        "1-to-100": (8, 800),
    }.items()
)
# The target of those rows, as a share of the sum of the links' rates.
LEAST_SHARE_OF_LINKS = 0.9

# Each transport, and the variables that confine UCX to it.
TRANSPORTS = {
    "shm": {"UCX_TLS": "sm,self"},
    "tcp": {"UCX_TLS": "tcp", "UCX_NET_DEVICES": "lo"},
}
