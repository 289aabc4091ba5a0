"""Runs clang-tidy on many files at a time, since most of its time goes to third-party headers.

Sources are pasted together rather than included, because some checks look only at the main file.
The plugin in tidy_scope.cpp keeps the checks out of system headers, so those are only parsed.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from lib import ROOT

BUILD = ROOT / "build" / "lint"
PLUGIN_SOURCE = ROOT / "contrib" / "lib" / "tidy_scope.cpp"
# The environment in which contrib/test installs nanobind.
NANOBIND_PYTHON = ROOT / "build" / "nanobind" / "bin" / "python"
CHECKED_HEADERS = f"^{re.escape(str(ROOT))}/(include|src|tools|examples|gtest|python)/"
# The compiler flags that change the meaning of the code, or its warnings.
KEPT_FLAG = re.compile(r"-[DUI].*|-std=.*|-W[^,]*|-isystem.*")
FINDING_START = re.compile(r"^(?=(?:\S+:\d+:\d+: )?(?:error|warning): )", re.MULTILINE)


@dataclass(frozen=True)
class Target:
    name: str
    flags: tuple[str, ...]
    unity: str = ""  # the source into which the build pastes this one, with others


@dataclass
class Unit:
    """Files that are checked together."""

    flags: tuple[str, ...]
    files: list[Path] = field(default_factory=list)


def plugin_target() -> Target | None:
    """How to compile the plugin, if the headers of clang-tidy's own release are installed."""
    include = Path(shutil.which("clang-tidy") or "").resolve().parent.parent / "include"
    if not all((include / folder).is_dir() for folder in ("clang/AST", "llvm/ADT")):
        return None
    return Target(include.parent.name, ("-std=c++17", "-fno-rtti", f"-isystem{include}"))


def build_plugin(target: Target) -> Path:
    plugin = BUILD / f"tidy_scope-{target.name}.so"
    if not plugin.exists() or plugin.stat().st_mtime < PLUGIN_SOURCE.stat().st_mtime:
        # Another run may be loading the plugin, so it appears whole.
        with tempfile.TemporaryDirectory(dir=BUILD) as scratch:
            fresh = Path(scratch, plugin.name)
            command = ["c++", *target.flags, "-shared", "-fPIC", str(PLUGIN_SOURCE)]
            subprocess.run([*command, "-o", str(fresh)], check=True)
            fresh.replace(plugin)
    return plugin


def read_targets(with_python: bool) -> dict[Path, Target]:
    """The target that compiles each source."""
    configure = ["cmake", "--preset", "debug", "-B", str(BUILD), "--log-level=ERROR"]
    configure.append(f"-DKEEL_WITH_PYTHON={'ON' if with_python else 'OFF'}")
    if with_python:
        configure.append(f"-DPython_EXECUTABLE={NANOBIND_PYTHON}")
    subprocess.run(configure, cwd=ROOT, check=True, stdout=subprocess.DEVNULL)
    targets: dict[Path, Target] = {}
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        words = shlex.split(entry["command"].replace(" -isystem ", " -isystem"))
        flags = tuple(word for word in words if KEPT_FLAG.fullmatch(word) and word != "-Werror")
        unity = entry["file"] if "/Unity/" in entry["file"] else ""
        target = Target(words[words.index("-o") + 1].partition(".dir/")[0], flags, unity)
        sources = [entry["file"]]
        if unity:
            sources = re.findall(r'#include "(.*)"', Path(entry["file"]).read_text())
        for source in (each for each in sources if not each.endswith(".c")):
            targets.setdefault(Path(source).resolve(), target)
    return targets


def nearest_target(path: Path, targets: dict[Path, Target]) -> Target:
    def closeness(source: Path) -> tuple[int, bool]:
        return len(os.path.commonpath([path, source])), source.is_relative_to(ROOT / "gtest")

    return targets[max(targets, key=closeness)]


def plan(files: Iterable[Path], targets: dict[Path, Target]) -> list[Unit]:
    """Puts every file in one unit. A file that nothing compiles borrows a neighbour's flags."""
    units: dict[tuple[Path | None, Target], Unit] = {}
    for path in sorted(files):
        if path.suffix == ".h" and path.with_suffix(".c").exists():
            continue  # only C includes it
        target = targets.get(path) or nearest_target(path, targets)
        alone = path.suffix == ".cpp" and path not in targets
        # Files that the build pastes together are known to compile as one.
        place = path if alone else None if target.unity else path.parent
        units.setdefault((place, target), Unit(target.flags)).files.append(path)
    return list(units.values())


def paste(files: list[Path]) -> tuple[str, list[str]]:
    """One source made of `files`, and where each of its lines came from."""
    lines, origins = [], []
    for path in files:
        own = path.read_text().splitlines() if path.suffix == ".cpp" else [f'#include "{path}"']
        lines += own
        origins += [f"{path}:{number}" for number in range(1, len(own) + 1)]
    return "\n".join(lines) + "\n", origins


def check(unit: Unit, plugin: Path | None) -> list[str]:
    """The findings in one unit."""
    text, origins = paste(unit.files)
    with tempfile.NamedTemporaryFile("w", suffix=".cpp", dir=BUILD) as source:
        source.write(text)
        source.flush()
        command = ["clang-tidy", "--quiet", f"--config-file={ROOT}/.clang-tidy"]
        command.append(f"--header-filter={CHECKED_HEADERS}")
        if plugin:
            command.append(f"--load={plugin}")
        folders = sorted({f"-iquote{path.parent}" for path in unit.files})
        command += [source.name, "--", *unit.flags, *folders]
        run = subprocess.run(command, capture_output=True, text=True, check=False)
    place = re.compile(rf"{re.escape(source.name)}:(\d+)")
    output = place.sub(lambda at: origins[min(int(at[1]), len(origins)) - 1], run.stdout)
    if "[clang-diagnostic-" in output and sum(path.suffix == ".cpp" for path in unit.files) > 1:
        # Private names of two files may clash, which is no fault of either.
        print(f"{unit.files[0].parent}: does not compile as one unit; checking each half")
        middle = len(unit.files) // 2
        halves = (unit.files[:middle], unit.files[middle:])
        return [finding for half in halves for finding in check(Unit(unit.flags, half), plugin)]
    found = [finding.rstrip() for finding in FINDING_START.split(output) if finding.strip()]
    if run.returncode != 0 and not found:
        return [f"{unit.files[0]}: clang-tidy failed: {run.stderr}"]
    return found


def findings(files: list[Path]) -> list[str]:
    """What clang-tidy finds in `files` and the project's headers that they include, once each."""
    targets = read_targets(any(path.is_relative_to(ROOT / "python") for path in files))
    units = plan((path for path in files if path != PLUGIN_SOURCE), targets)
    plugin = None
    if target := plugin_target():
        plugin = build_plugin(target)
        if PLUGIN_SOURCE in files:
            units.append(Unit(target.flags, [PLUGIN_SOURCE]))
    else:
        print("clang-tidy takes twice as long without the headers of Clang and LLVM", flush=True)
    # The longest go first, so that no core idles at the end.
    units.sort(key=lambda unit: -sum(path.stat().st_size for path in unit.files))
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = pool.map(partial(check, plugin=plugin), units)
        return sorted({finding for found in results for finding in found})
