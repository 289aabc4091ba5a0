"""The ways in which contrib/compare runs UCX: its default, and the tunings that its users know."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from lib.rows import Row


@dataclass(frozen=True)
class Mode:
    # Saved samples and the tables refer to the mode by this name.
    name: str
    variables: Mapping[str, str] = field(default_factory=dict)
    flags: tuple[str, ...] = ()
    # A mode is not run where it changes nothing.
    only_transport: str = ""
    least_size: int = 0
    only_messages: bool = False

    def applies_to(self, row: Row, transport: str) -> bool:
        is_message = row.keel_test.startswith(("tag-", "am-"))
        return (
            self.only_transport in ("", transport)
            and row.size >= self.least_size
            and (is_message or not self.only_messages)
        )


PUT_ZCOPY = {"UCX_RNDV_SCHEME": "put_zcopy"}
SEGMENTS = {"UCX_TCP_TX_SEG_SIZE": "256k", "UCX_TCP_RX_SEG_SIZE": "256k"}
# Anything smaller goes eagerly, in one of TCP's default segments.
LARGE = 8 << 10

MODES = (
    Mode("default"),
    # Without the variable, -e rules shared memory out.
    Mode("peer-failure", {"UCX_MM_ERROR_HANDLING": "y"}, ("-e",)),
    # With this variable, ucx_perftest 1.22 never finishes a test of puts or gets.
    Mode("proto-v1", {"UCX_PROTO_ENABLE": "n"}, only_messages=True),
    Mode("put-zcopy", PUT_ZCOPY, least_size=LARGE, only_messages=True),
    Mode("segments", SEGMENTS, only_transport="tcp", least_size=LARGE),
    Mode(
        "put-zcopy+segments",
        PUT_ZCOPY | SEGMENTS,
        only_transport="tcp",
        least_size=LARGE,
        only_messages=True,
    ),
)


def modes_for(row: Row, transport: str) -> list[Mode]:
    return [mode for mode in MODES if mode.applies_to(row, transport)]
