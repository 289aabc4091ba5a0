"""What contrib/compare measures."""

from dataclasses import dataclass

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
class Row:
    name: str
    metric: Metric
    keel_test: str
    ucx_test: str
    size: int
    window: int = 1
    ucx_flags: tuple[str, ...] = ()


# keel-perf copies each active message to the user's buffer, which ucx_perftest does only with -y.
ROWS = (
    Row("tag-lat-8", LATENCY, "tag-lat", "tag_lat", 8),
    Row("tag-rate-8", RATE, "tag-bw", "tag_bw", 8, window=32),
    Row("tag-bw-1m", BANDWIDTH, "tag-bw", "tag_bw", MIB, window=32),
    Row("am-lat-8", LATENCY, "am-lat", "ucp_am_lat", 8, ucx_flags=("-y",)),
    Row("am-rate-8", RATE, "am-bw", "ucp_am_bw", 8, window=32, ucx_flags=("-y",)),
    Row("am-bw-1m", BANDWIDTH, "am-bw", "ucp_am_bw", MIB, window=32, ucx_flags=("-y",)),
    Row("put-lat-8", LATENCY, "put-lat", "ucp_put_lat", 8),
    Row("put-bw-1m", BANDWIDTH, "put-bw", "ucp_put_bw", MIB, window=32),
    Row("get-lat-8", LATENCY, "get-lat", "ucp_get", 8),
    Row("get-bw-1m", BANDWIDTH, "get-bw", "ucp_get", MIB, window=32),
    Row("fadd-lat-8", LATENCY, "fadd-lat", "ucp_fadd", 8),
)

# Ping-pongs on the libfabric provider. `keel_test` names the client that both sides run.
FABRIC_ROWS = tuple(
    Row(f"{client}-lat-{label}", LATENCY, client, "tag_lat", size)
    for client in ("fi", "ompi", "mpich")
    for label, size in (("8", 8), ("1m", MIB))
)

# Each transport, and the variables that confine UCX to it.
TRANSPORTS = {
    "shm": {"UCX_TLS": "sm,self"},
    "tcp": {"UCX_TLS": "tcp", "UCX_NET_DEVICES": "lo"},
}
