"""Compiles every C and C++ sample in the README and the manual, with warnings as errors.

A block fenced as `c` or `cpp` that defines `main` is a whole program, and compiles as it stands.
Any other is a fragment. It sees the headers in PRELUDES, may leave names unused, and stands at
file scope, unless a comment on the lines just above, which readers do not see, gives it other
surroundings. There `@` marks its place; without one, it follows the comment's text:

    <!-- sample: void f(keel::Worker& worker, keel::Endpoint peer) { @ } -->

    <!-- sample:
    #include <keel/asio.hpp>
    boost::asio::awaitable<void> f(keel::Worker& worker) { @ }
    -->

Nothing exempts a sample. It is an error for a block that looks like C or C++ to have no language
or a misspelt one, and for such a comment to stand above anything but a sample.
"""

import os
import re
import subprocess
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from lib import ROOT

COMPILERS = {"c": ["gcc", "-xc", "-std=c99"], "cpp": ["g++", "-xc++", "-std=c++20"]}
PRELUDES = {
    "c": "stdbool.h stdint.h stdio.h stdlib.h string.h keel/keel.h",
    "cpp": "array chrono cstdio cstring iostream span string vector keel/keel.hpp keel/sim.hpp",
}
WARNINGS = "-Werror -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wno-sign-conversion"
UNUSED = ("variable", "but-set-variable", "parameter", "but-set-parameter", "function")
INCLUDE_PATH = ("include", "include/gaspi", "src", "gtest")

BLOCK = re.compile(
    r"(?:(?<!`)<!--\s*sample:(?P<around>(?:(?!-->).)*)-->\s*?)?"
    r"^[ \t]*(?P<fence>```+|~~~+) *(?P<language>[^\s`]*)[^\n`]*\n(?P<code>.*?)^[ \t]*(?P=fence)",
    re.MULTILINE | re.DOTALL,
)
COMMENT = re.compile(r"(?<!`)<!--\s*sample:")
MISSPELT = {"c", "c99", "cc", "cpp", "c++", "cxx", "h", "hpp"} - set(COMPILERS)
LOOKS_LIKE_CODE = re.compile(r"^\s*#include\b|\);\s*(//.*)?$", re.MULTILINE)
INCLUDE = re.compile(r"^[ \t]*#include\b.*$", re.MULTILINE)
# Code that would change its meaning inside a namespace, or would affect the samples after it.
NEEDS_OWN_UNIT = re.compile(r"^\s*(namespace [\w:]+ \{|#\s*(?!include)|template <>)", re.MULTILINE)


@dataclass(frozen=True)
class Sample:
    page: Path
    line: int
    language: str
    code: str
    around: str

    @property
    def is_program(self) -> bool:
        return re.search(r"^int main\(", self.code, re.MULTILINE) is not None

    def source(self) -> str:
        """The code in its surroundings, marked so that errors point into the page."""
        before, _, after = ("" if self.is_program else self.around).partition("@")
        start = max(1, self.line - 2 - self.around.count("\n"))
        place = f'"{self.page}"'
        return f"#line {start} {place}\n{before}\n#line {self.line} {place}\n{self.code}{after}\n"


@dataclass(frozen=True)
class Unit:
    language: str
    text: str
    is_program: bool = False


def read(page: Path, text: str) -> tuple[list[Sample], list[str]]:
    """The page's fenced blocks in any language, and what would let a sample escape."""

    def line_at(offset: int) -> int:
        return text.count("\n", 0, offset) + 1

    samples, problems = [], []
    strays = {comment.start() for comment in COMMENT.finditer(text)}
    for block in BLOCK.finditer(text):
        language, code, line = block["language"], block["code"], line_at(block.start("code"))
        samples.append(Sample(page, line, language, code, block["around"] or ""))
        strays -= set(range(*block.span("code")))
        if language in COMPILERS:
            strays.discard(block.start())
        elif language.lower() in {*MISSPELT, *COMPILERS} or (
            not language and LOOKS_LIKE_CODE.search(code)
        ):
            problems.append(f"{page}:{line - 1}: fence this block as `c`, `cpp` or `text`")
    problems += [f"{page}:{line_at(at)}: no sample follows this comment" for at in sorted(strays)]
    return samples, problems


def prelude(language: str) -> str:
    return "".join(f"#include <{header}>\n" for header in PRELUDES[language].split())


def plan(samples: Iterable[Sample]) -> list[Unit]:
    """Headers take nearly all the time, so C++ fragments share a unit, each in a namespace."""
    units, includes = [], []
    bodies: list[str] = []
    for sample in samples:
        source = sample.source()
        if sample.language not in COMPILERS:
            continue
        if sample.is_program:
            units.append(Unit(sample.language, source, is_program=True))
        elif sample.language == "c" or NEEDS_OWN_UNIT.search(f"{sample.around}\n{sample.code}"):
            units.append(Unit(sample.language, prelude(sample.language) + source))
        else:
            place = f'#line {sample.line} "{sample.page}"\n'
            includes += [f"{place}{line}\n" for line in INCLUDE.findall(source)]
            bodies.append(f"namespace sample_{len(bodies)} {{\n{INCLUDE.sub('', source)}}}\n")
    if bodies:
        units.insert(0, Unit("cpp", "".join([prelude("cpp"), *includes, *bodies])))
    return units


def errors_of(unit: Unit) -> str:
    command = [*COMPILERS[unit.language], "-fsyntax-only", *WARNINGS.split()]
    command += [f"-I{ROOT / directory}" for directory in INCLUDE_PATH]
    if not unit.is_program:
        command += [f"-Wno-unused-{kind}" for kind in UNUSED]
    run = subprocess.run([*command, "-"], input=unit.text, capture_output=True, text=True)
    return "" if run.returncode == 0 else run.stderr.rstrip() or f"{command[0]} failed"


def problems_in(pages: dict[Path, str]) -> list[str]:
    """What is wrong with the samples in these texts."""
    samples, problems = [], []
    for page, text in pages.items():
        found, wrong = read(page, text)
        samples += found
        problems += wrong
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        problems += filter(None, pool.map(errors_of, plan(samples)))
    if problems:
        problems.append("contrib/lib/samples.py opens with how a sample gets its surroundings.")
    return problems
