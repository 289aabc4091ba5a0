"""Checks that includes point one way: from the users of the API, through the core, to the base."""

import posixpath
import re
from pathlib import PurePosixPath

API = ("include/keel/",)
UTIL = (*API, "src/util/")
GASPI = (*API, "include/gaspi/")
BASE = (*UTIL, "src/base/")
MEM = (*BASE, "src/mem/")
PROTOCOLS = (*MEM, "src/proto/", "src/tag/", "src/am/", "src/rma/")
TRANSPORTS = (*MEM, "src/transports/")
CORE = (*PROTOCOLS, *TRANSPORTS, "src/core/")

# What the files under each directory may include, besides their own directory.
ALLOWED = {
    "include/keel/": API,
    "include/gaspi/": (),
    "src/util/": API,
    "src/base/": UTIL,
    "src/mem/": BASE,
    "src/proto/": PROTOCOLS,
    "src/tag/": PROTOCOLS,
    "src/am/": PROTOCOLS,
    "src/rma/": PROTOCOLS,
    "src/transports/": TRANSPORTS,
    "src/core/": CORE,
    "src/sim/": CORE,
    "src/capi/": UTIL,
    "src/ofi/": UTIL,
    "src/gaspi/": (*GASPI, *UTIL),
    "tools/gaspi_run/": (*UTIL, "src/gaspi/run_protocol.hpp", "tools/output.hpp"),
    "tools/": UTIL,
    "examples/": GASPI,
}

INCLUDE = re.compile(r'\s*#\s*include\s*[<"]([^>"]+)[>"]')
# The C++ library's headers are the ones with neither a directory nor a suffix.
STANDARD_HEADER = re.compile(r"[a-z_]+")
C_HEADERS = ("stddef.h", "stdint.h")


def resolve(name: str, includer: str, tree: set[str]) -> str | None:
    """The project's file that `name` means, if it means one."""
    roots = ("include", "include/gaspi", "src", "tools", "gtest", ".")
    for directory in (str(PurePosixPath(includer).parent), *roots):
        candidate = posixpath.normpath(f"{directory}/{name}")
        if candidate in tree:
            return candidate
    return None


def may_depend_on(header: str, name: str) -> bool:
    """Whether a public header may include `name` from outside the project."""
    if header.endswith(".h"):
        return name in C_HEADERS
    is_adapter = header.startswith("include/keel/asio")
    return bool(STANDARD_HEADER.fullmatch(name)) or (is_adapter and name.startswith("boost/"))


def violations(path: str, text: str, tree: set[str]) -> list[str]:
    """What is wrong with the includes in `text`. Paths are relative to the project's root."""
    if path.startswith("gtest/"):
        return []
    layer = next((layer for layer in ALLOWED if path.startswith(layer)), None)
    if layer is None:
        return [f"{path}: belongs to no layer; add its directory to contrib/lib/layers.py"]
    found = []
    for number, line in enumerate(text.splitlines(), start=1):
        if not (include := INCLUDE.match(line)):
            continue
        name = include[1]
        if target := resolve(name, path, tree):
            if not target.startswith((layer, *ALLOWED[layer])):
                found.append(f"{path}:{number}: {layer} may not include {target}")
        elif layer in API and not may_depend_on(path, name):
            found.append(f"{path}:{number}: {name} is not in the standard library")
    return found
