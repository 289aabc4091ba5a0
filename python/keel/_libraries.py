"""Loads libibverbs for the extension.

An RDMA driver works only with the libibverbs that it was built for, and a process has one of that
name for all its libraries. So the wheel's copy serves only on a system that has none.
"""

import ctypes
from pathlib import Path

_CARRIED = Path(__file__).with_name("lib") / "verbs"

try:
    ctypes.CDLL("libibverbs.so.1")
except OSError:
    for _name in ("libnl-3.*", "libnl-route-3.*", "libibverbs.*"):  # each needs those before it
        for _path in _CARRIED.glob(_name):
            ctypes.CDLL(str(_path))
