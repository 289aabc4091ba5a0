"""The rows that measure the Python package: who runs in each, in which modes, and the targets."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from lib.modes import SEGMENTS
from lib.rounds import KEEL
from lib.rows import BANDWIDTH, LATENCY, MIB, Row

ALLOCATED = "keel allocated"
CONTIGUOUS = "contiguous"
CONTIGUOUS_ALLOCATED = "contiguous allocated"
KEEL_PERF = "keel-perf"
BOTH = "shm", "tcp"


@dataclass(frozen=True)
class Entry:
    """One way to run a row's program. With no `module`, it is a test of keel-perf."""

    who: str
    # What its interpreter must be able to import.
    module: str
    arguments: tuple[str, ...]
    mode: str = ""
    variables: Mapping[str, str] = field(default_factory=dict)
    transports: tuple[str, ...] = BOTH

    @property
    def name(self) -> str:
        """The name of its samples."""
        return f"{self.who}/{self.mode}" if self.mode else self.who


@dataclass(frozen=True)
class Pairing:
    """A line of the table: the entry `keel` should have this lead over `rival` in its best mode."""

    rival: str
    lead: float
    keel: str = KEEL
    transports: tuple[str, ...] = BOTH


@dataclass(frozen=True)
class PythonRow:
    # Its `keel_test` names the program in python/benchmarks.
    row: Row
    title: str
    transports: tuple[str, ...]
    entries: tuple[Entry, ...]
    pairings: tuple[Pairing, ...]
    # The iterations of the run that finds how many fit into a turn, and the fewest in a turn.
    least_iterations: int
    # Whether its processes last for all the rounds, since they take long to start.
    is_resident: bool = True

    def entries_over(self, transport: str) -> list[Entry]:
        return [entry for entry in self.entries if transport in entry.transports]


def also_unpinned(entry: Entry) -> tuple[Entry, Entry]:
    """A library with threads of its own may do better if each side can use both CPUs."""
    arguments = *entry.arguments, "--unpinned"
    return entry, replace(entry, mode=f"{entry.mode}+unpinned", arguments=arguments)


def blocks_row(operation: str) -> PythonRow:
    def entry(who: str, module: str, library: str, *flags: str) -> Entry:
        return Entry(who, module, (library, "--operation", operation, *flags))

    def keel(who: str, *flags: str) -> Entry:
        transports = ("shm",) if "--allocated" in flags else BOTH
        return replace(entry(who, "keel", "keel", *flags), transports=transports)

    def nixl(mode: str, *flags: str) -> Entry:
        return replace(entry("NIXL", "nixl_cu12", "nixl", *flags), mode=mode)

    def mooncake(mode: str) -> Entry:
        variables = {
            "MC_FORCE_TCP": "1",
            "MC_TCP_BIND_ADDRESS": "127.0.0.1",
            "MC_TCP_ENABLE_CONNECTION_POOL": "1",
            "MC_TCP_LANES_PER_PEER": "16",
            # So that a whole batch fits into its queues.
            "MC_TCP_MAX_QUEUED_TRANSFERS_PER_PEER": "16384",
            "MC_TCP_MAX_PENDING_ADMISSIONS_PER_PEER": "16384",
        }
        plain = entry("Mooncake", "mooncake.engine", "mooncake", f"--{mode}")
        return replace(plain, mode=mode, variables=variables)

    unguarded = "--parameter", "ucx_error_handling_mode=none"
    pool = "--parameter", "num_threads=2", "--unpinned"
    plain_access = (f"{operation}-bw",)
    entries = (
        nixl("default"),
        replace(nixl("polled", "--polled", *unguarded), variables=SEGMENTS),
        replace(nixl("threads", *pool, *unguarded), variables=SEGMENTS),
        replace(keel(CONTIGUOUS, "--contiguous"), mode="Python"),
        Entry(CONTIGUOUS, "", plain_access, KEEL_PERF, transports=("tcp",)),
        keel(KEEL),
        keel(ALLOCATED, "--allocated"),
        replace(keel(CONTIGUOUS_ALLOCATED, "--contiguous", "--allocated"), mode="Python"),
        Entry(CONTIGUOUS_ALLOCATED, "", plain_access, KEEL_PERF, transports=("shm",)),
        mooncake("yielding"),
        mooncake("unpinned"),
    )
    pairings = (
        *(Pairing(rival, 1.2) for rival in ("NIXL", "Mooncake")),
        Pairing(CONTIGUOUS, 0.8),
        *(Pairing(rival, 1.2, ALLOCATED, ("shm",)) for rival in ("NIXL", "Mooncake")),
        Pairing(CONTIGUOUS_ALLOCATED, 0.8, ALLOCATED, ("shm",)),
    )
    row = Row(f"py-blocks-{operation}", BANDWIDTH, "blocks", "", 128 * MIB)
    return PythonRow(row, f"{operation.title()} 4,096 blocks", BOTH, entries, pairings, 2)


def ucxx(mode: str, *flags: str, **variables: str) -> Entry:
    variables["UCXPY_PROGRESS_MODE"] = mode.partition("+")[0]
    return Entry("UCXX", "ucxx", ("ucxx", *flags), mode, variables)


def dask_row(job: str, title: str) -> PythonRow:
    entries = (
        Entry(KEEL, "keel.dask", ("keel", "--job", job)),
        Entry("Dask on TCP", "distributed", ("tcp", "--job", job)),
    )
    # If a chunk's rows were a multiple of 4 KiB, NumPy's cache misses would bound `x + x.T`.
    row = Row(f"py-dask-{job}", BANDWIDTH, "dask_jobs", "", 6000 * 6000 * 8)
    return PythonRow(row, title, ("shm",), entries, (Pairing("Dask on TCP", 1.3),), 1)


ON_KEEL = Entry(KEEL, "keel", ("keel",))
PYTHON_ROWS = (
    blocks_row("get"),
    blocks_row("put"),
    PythonRow(
        Row("py-lat-8", LATENCY, "ping_pong", "tag_lat", 8),
        "Blocking ping-pong, 8 B",
        ("shm",),
        (
            *also_unpinned(Entry("pyzmq", "zmq", ("zmq",), "ipc")),
            ON_KEEL,
            Entry("mpi4py", "mpi4py", ("mpi",)),
        ),
        (Pairing("pyzmq", 5), Pairing("mpi4py", 1)),
        least_iterations=500,
        is_resident=False,
    ),
    PythonRow(
        Row("py-aio-lat-8", LATENCY, "aio_ping_pong", "tag_lat", 8),
        "asyncio ping-pong, 8 B",
        ("shm",),
        (
            *also_unpinned(Entry("zmq.asyncio", "zmq", ("zmq",), "ipc")),
            ON_KEEL,
            ucxx("polling"),
            ucxx("blocking"),
            ucxx("thread"),
            ucxx("thread+futures", "--unpinned", UCXPY_ENABLE_PYTHON_FUTURE="1"),
        ),
        (Pairing("zmq.asyncio", 2), Pairing("UCXX", 1.5)),
        least_iterations=50,
    ),
    PythonRow(
        Row("py-array-64m", BANDWIDTH, "large_array", "", 64 * MIB),
        "An array of 64 MiB",
        BOTH,
        (ON_KEEL, Entry(KEEL_PERF, "", ("tag-bw",))),
        (Pairing(KEEL_PERF, 0.9),),
        least_iterations=4,
        is_resident=False,
    ),
    dask_row("transpose", "Dask, `x + x.T`"),
    dask_row("rechunk", "Dask, a rechunk"),
)
