"""Describes a library's ABI for libabigail, and compares two such descriptions.

Symbols come from the library itself. It has no debug information, so types come from a probe: a
small library with one variable for each public type and for each exported function's type.
"""

import re
import subprocess
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

NAMESPACE = re.compile(r"^namespace (keel[\w:]*) \{$", re.MULTILINE)
PRIVATE = re.compile(r"^namespace detail \{$.*?^\}.*?$", re.MULTILINE | re.DOTALL)
# Matches a type definition that starts a line and is not a template.
DEFINITION = re.compile(
    r"(?<!>\n)^(?:typedef )?(struct|class|enum)(?: class)? "
    r"(?:KEEL_API |\[\[\w+\]\] )*(\w+)[^;{]*\{",
    re.MULTILINE,
)
FUNCTION = re.compile(r"(?P<scope>[\w:]+)::(?P<name>\w+)\((?P<arguments>.*)\)( const)?")
PLACES = ["--no-corpus-path", "--no-comp-dir-path", "--no-show-locs", "--no-elf-needed"]
# The C structs that carry their size.
MAY_GROW = re.compile(r"keel_(\w+_params|\w+_info|endpoint_information|active_message|applicant)")


def output_of(*command: str | Path, text: str | None = None, within: Path | None = None) -> str:
    return subprocess.run(
        command, input=text, cwd=within, check=True, stdout=subprocess.PIPE, text=True
    ).stdout


@dataclass(frozen=True)
class Symbol:
    mangled: str
    plain: str
    version: str


def exports(library: Path) -> list[Symbol]:
    lines = output_of("nm", "--dynamic", "--defined-only", library).splitlines()
    # An absolute symbol is the name of a version.
    names = [line.split()[2].partition("@") for line in lines if line.split()[1] != "A"]
    plain = output_of("c++filt", text="".join(f"{name}\n" for name, _, _ in names)).splitlines()
    return [
        Symbol(name, readable.replace("[abi:cxx11]", ""), version.lstrip("@"))
        for (name, _, version), readable in zip(names, plain, strict=True)
    ]


def unwanted_exports(symbols: Iterable[Symbol], allowed: str) -> list[str]:
    """The symbols that have no version of Keel's, or whose plain names do not match `allowed`."""
    return [
        f"{symbol.plain} (version '{symbol.version}')"
        for symbol in symbols
        if not re.match(allowed, symbol.plain) or not symbol.version.startswith("KEEL_")
    ]


def type_variables(header: Path) -> Iterable[str]:
    text = PRIVATE.sub("", header.read_text())
    namespace = NAMESPACE.search(text)
    for keyword, name in DEFINITION.findall(text):
        full = f"{namespace[1]}::{name}" if namespace else name
        yield f"{keyword} {full}* type_{full.replace('::', '_')};"


def function_variable(symbol: Symbol) -> str:
    """A mangled name encodes the argument types, so only the return type needs recording."""
    if symbol.plain == symbol.mangled:
        return f"decltype(&{symbol.plain}) function_{symbol.plain};"
    function = FUNCTION.fullmatch(symbol.plain)
    if not function or function["scope"].endswith(f"::{function['name']}"):
        return ""  # data, a constructor, a destructor or an operator
    scope = function["scope"]
    is_member = scope.rpartition("::")[2][0].isupper()
    callee = f"std::declval<{scope}&>()." if is_member else f"{scope}::"
    call = f"call{symbol.mangled}((void (*)({function['arguments']})) 0)"
    # Only a real call instantiates a class template that is returned.
    return (
        f"template <class... A> auto call{symbol.mangled}(void (*)(A...))"
        f" -> decltype({callee}{function['name']}(std::declval<A>()...));\n"
        f"decltype({call}) (*returns{symbol.mangled})();\n"
        f"static void complete{symbol.mangled}() {{ {call}; }}"
    )


@dataclass(frozen=True)
class Interface:
    """One library's two descriptions."""

    symbols: str
    types: str


def describe_symbols(library: Path) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        bare = Path(scratch, library.name)
        output_of("strip", "--strip-debug", "-o", bare, library)
        return output_of("abidw", *PLACES, bare)


def with_opaque_std_types(description: str) -> str:
    """Reduces each standard library class to its name and size, and drops unused types."""
    corpus = ElementTree.fromstring(description)
    for foreign in corpus.iterfind("abi-instr/namespace-decl"):
        for struct in [] if foreign.get("name") == "keel" else list(foreign.iter()):
            if struct.tag in ("class-decl", "union-decl"):
                struct[:] = struct.findall("member-type")
    parents = {child: parent for parent in corpus.iter() for child in parent}
    types = {each.attrib["id"]: each for each in corpus.iterfind(".//*[@id]")}
    used, due = set(), corpus.findall("abi-instr/var-decl")
    while due:
        if (element := due.pop()) not in used:
            used.add(element)
            due += [types[value] for value in element.attrib.values() if value in types]
            due += [parents[element]] if element.tag != "abi-instr" else []
            if element.tag not in ("abi-instr", "namespace-decl", "member-type"):
                due += [child for child in element if child.tag != "member-type"]
    for element in corpus.findall("abi-instr//*"):
        if element not in used:
            parents[element].remove(element)
    ElementTree.indent(corpus, space="")
    return ElementTree.tostring(corpus, encoding="unicode") + "\n"


def describe_types(include: Path, headers: Iterable[Path], symbols: Iterable[Symbol]) -> str:
    lines = []
    for header in sorted(headers):
        lines += [f'#include "{header.relative_to(include)}"', *type_variables(header)]
    lines += sorted({function_variable(symbol) for symbol in symbols})
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        (scratch / "probe.cpp").write_text("\n".join(lines) + "\n")
        (scratch / "map").write_text("{ global: type_*; function_*; returns_*; local: *; };")
        flags = "-std=c++20 -g -femit-class-debug-always -fno-access-control -w -shared -fPIC"
        paths = (f"-I{include}", f"-I{include}/gaspi", "-Wl,--version-script=map")
        output_of("g++", *flags.split(), *paths, "probe.cpp", "-o", "probe.so", within=scratch)
        brief = ["--drop-undefined-syms", "--no-parameter-names", "--type-id-style", "hash"]
        description = output_of("abidw", *PLACES, *brief, "probe.so", within=scratch)
    return with_opaque_std_types(description)


def without_appended_fields(old: str, new: str) -> str:
    """Returns `new` without the fields that were appended to structs that may grow.

    A libabigail suppression would also hide any other change to such a struct.
    """
    sizes = {
        struct.attrib["name"]: int(struct.attrib["size-in-bits"])
        for struct in ElementTree.fromstring(old).iterfind(".//class-decl[@size-in-bits]")
        if MAY_GROW.fullmatch(struct.attrib["name"])
    }
    corpus = ElementTree.fromstring(new)
    for struct in corpus.iterfind(".//class-decl[@size-in-bits]"):
        size = sizes.get(struct.attrib["name"])
        if size is not None and int(struct.attrib["size-in-bits"]) > size:
            struct.set("size-in-bits", str(size))
            for field in struct.findall("data-member"):
                if int(field.attrib["layout-offset-in-bits"]) >= size:
                    struct.remove(field)
    return ElementTree.tostring(corpus, encoding="unicode")


def added_to_old_versions(old: str, new: str) -> list[str]:
    """The symbols that `new` adds to a version node that `old` has already.

    A program that needs one would load with the old library, and fail only at the call.
    """
    before, after = (
        {
            (symbol.attrib["name"], symbol.attrib["version"])
            for symbol in ElementTree.fromstring(text).iterfind(".//elf-symbol[@version]")
        }
        for text in (old, new)
    )
    versions = {version for _, version in before}
    return sorted(f"{name}@{version}" for name, version in after - before if version in versions)


def soname(description: str) -> str:
    return ElementTree.fromstring(description).get("soname", "")


def breakage(old: str, new: str) -> str:
    """What `new` has changed or removed; empty if it only adds."""
    with tempfile.TemporaryDirectory() as name:
        files = Path(name, "old"), Path(name, "new")
        files[0].write_text(old)
        files[1].write_text(without_appended_fields(old, new))
        command = ["abidiff", "--no-default-suppression", "--no-added-syms", *map(str, files)]
        run = subprocess.run(command, capture_output=True, text=True)
    return "" if run.returncode == 0 else run.stdout + run.stderr or "abidiff failed"


def incompatibility(old: Interface, new: Interface, updating: bool) -> str:
    """Why `new` may not follow the baseline `old`, or replace it; empty if it may."""
    before, now = soname(old.symbols), soname(new.symbols)
    if before != now:
        return "" if updating else f"the baseline is of {before}, not {now}: run with --update"
    if broken := breakage(old.symbols, new.symbols) + breakage(old.types, new.types):
        return (
            f"{broken}programs built for {now} would break: give the library a new soname, or "
            "delete its baseline if this one has not been released; then run with --update"
        )
    if not updating and (late := added_to_old_versions(old.symbols, new.symbols)):
        advice = "give these a new node in exports.map, or --update if theirs is unreleased:"
        return "\n  ".join([advice, *late])
    return ""
