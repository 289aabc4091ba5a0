"""Checks that includes point one way: from the users of the API, through the core, to the base.

`violations` checks one file against the table of layers. `cycles` checks all folders of src, at any
depth, so it also finds cycles inside one layer.
"""

import posixpath
import re
from collections import deque
from collections.abc import Iterator, Mapping
from itertools import pairwise
from pathlib import PurePosixPath

API = ("include/keel/",)
UTIL = (*API, "src/util/")
GASPI = (*API, "include/gaspi/")
BASE = (*UTIL, "src/base/")
MEM = (*BASE, "src/mem/")
# A protocol describes a transfer, but never touches a lane. Only the core combines tag, am and rma.
PROTO = (*MEM, "src/proto/", "src/transports/transfer.hpp")
TRANSPORTS = (*MEM, "src/transports/")
CORE = (*PROTO, *TRANSPORTS, "src/tag/", "src/am/", "src/rma/", "src/stream/", "src/core/")

# What the files under each directory may include, besides their own directory.
ALLOWED = {
    "include/keel/": API,
    "include/gaspi/": (),
    "src/util/": API,
    "src/base/": UTIL,
    "src/mem/": BASE,
    "src/proto/": PROTO,
    "src/tag/": PROTO,
    "src/am/": (*PROTO, "src/tag/inbox.hpp"),  # which holds every claimed message
    "src/rma/": PROTO,
    "src/stream/": PROTO,
    "src/transports/": TRANSPORTS,
    "src/core/": CORE,
    "src/sim/": CORE,
    "src/capi/": UTIL,
    "src/ofi/": UTIL,
    "src/ucp/": UTIL,
    "src/gaspi/": (*GASPI, *UTIL),
    "tools/gaspi_run/": (*UTIL, "src/gaspi/run_protocol.hpp", "tools/output.hpp"),
    "tools/": UTIL,
    "examples/": GASPI,
    "python/src/": UTIL,
    "contrib/": (),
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


def includes(text: str) -> Iterator[tuple[int, str]]:
    """The line number and the name of each include."""
    for number, line in enumerate(text.splitlines(), start=1):
        if include := INCLUDE.match(line):
            yield number, include[1]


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
    for number, name in includes(text):
        if target := resolve(name, path, tree):
            if not target.startswith((layer, *ALLOWED[layer])):
                found.append(f"{path}:{number}: {layer} may not include {target}")
        elif layer in API and not may_depend_on(path, name):
            found.append(f"{path}:{number}: {name} is not in the standard library")
    return found


# For each folder, the other folders that it includes, with one include as the example of each.
FolderGraph = dict[str, dict[str, str]]


def folder_graph(sources: Mapping[str, str]) -> FolderGraph:
    tree = set(sources)
    graph: FolderGraph = {posixpath.dirname(path): {} for path in sorted(sources)}
    for path, text in sorted(sources.items()):
        for number, name in includes(text):
            if target := resolve(name, path, tree):
                start, end = posixpath.dirname(path), posixpath.dirname(target)
                if start != end:
                    graph[start].setdefault(end, f"{path}:{number} includes {target}")
    return graph


def shortest_cycle(graph: FolderGraph, start: str) -> list[str]:
    """The folders of a shortest cycle through `start`. Empty if there is none."""
    paths = deque([[start]])
    seen = {start}
    while paths:
        path = paths.popleft()
        if start in graph[path[-1]]:
            return path
        unseen = sorted(graph[path[-1]].keys() - seen)
        seen.update(unseen)
        paths.extend([*path, folder] for folder in unseen)
    return []


def cycles(sources: Mapping[str, str]) -> list[str]:
    """Describes a shortest cycle through each folder that is on one. `sources` has texts by path.

    A folder stands for its own files only: each subfolder is a separate node.
    """
    graph = folder_graph(sources)
    found: dict[frozenset[str], str] = {}
    for start in graph:
        if cycle := shortest_cycle(graph, start):
            closed = [*cycle, start]
            examples = [graph[one][other] for one, other in pairwise(closed)]
            heading = f"include cycle between folders: {' -> '.join(closed)}"
            found.setdefault(frozenset(cycle), "\n  ".join([heading, *examples]))
    return list(found.values())
