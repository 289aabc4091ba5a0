"""That contrib/lint enforces the layers, finds include cycles, and tidies every file."""

import os
import re
import tempfile
import unittest
from pathlib import Path

from lib import ROOT, tidy
from lib.layers import cycles, violations
from lib.tidy import Target, plan

TREE = {
    "include/keel/keel.hpp",
    "src/base/list.hpp",
    "src/core/engine.hpp",
    "src/proto/machine.hpp",
    "src/am/handlers.hpp",
    "src/rma/target.hpp",
    "src/tag/matcher.hpp",
    "src/transports/lane.hpp",
    "src/transports/transfer.hpp",
    "tools/perf/plan.hpp",
}


class Layers(unittest.TestCase):
    def test_includes_may_point_down(self) -> None:
        for path, name in (
            ("src/sim/world.cpp", '"core/engine.hpp"'),
            ("src/core/engine.cpp", '"transports/lane.hpp"'),
            ("src/tag/matcher.cpp", '"base/list.hpp"'),
            ("tools/perf/main.cpp", '"perf/plan.hpp"'),
            ("examples/hello.cpp", "<keel/keel.hpp>"),
            ("python/src/module.cpp", "<keel/keel.hpp>"),
            ("include/keel/worker.hpp", "<string_view>"),
        ):
            with self.subTest(path=path):
                self.assertEqual(violations(path, f"#include {name}", TREE), [])

    def test_includes_may_not_point_up_or_across(self) -> None:
        for path, name in (
            ("src/proto/link/link.hpp", '"transports/lane.hpp"'),
            ("src/transports/tcp/lane.cpp", "<proto/machine.hpp>"),
            ("src/base/log.cpp", '"../core/engine.hpp"'),
            ("src/ofi/domain.cpp", '"base/list.hpp"'),
            ("tools/perf/main.cpp", '"core/engine.hpp"'),
            ("python/src/module.cpp", '"base/list.hpp"'),
            ("include/keel/worker.hpp", "<fmt/core.h>"),
            ("src/unheard_of/file.cpp", "<vector>"),
        ):
            with self.subTest(path=path):
                self.assertEqual(len(violations(path, f"#include {name}", TREE)), 1)

    def test_a_protocol_sees_transfers_but_no_lane_worker_or_sibling(self) -> None:
        shared = {"base/list.hpp", "proto/machine.hpp", "transports/transfer.hpp"}
        names = [path.removeprefix("src/") for path in TREE if path.startswith("src/")]
        for folder in ("proto", "proto/eager", "proto/rndv", "tag", "am", "rma"):
            for name in names:
                with self.subTest(folder=folder, name=name):
                    found = violations(f"src/{folder}/file.cpp", f'#include "{name}"', TREE)
                    self.assertEqual(not found, name in shared or name.startswith(f"{folder}/"))


def cycles_among(includes: dict[str, str]) -> list[str]:
    """Each key is a file in src, and its value lists what the file includes."""
    return cycles(
        {
            f"src/{path}": "".join(f'#include "{name}"\n' for name in names.split())
            for path, names in includes.items()
        }
    )


class Cycles(unittest.TestCase):
    def test_a_diamond_and_includes_within_a_folder_are_no_cycle(self) -> None:
        includes = {
            "a/a.hpp": "b/b.hpp c/c.hpp keel/keel.hpp",
            "b/b.hpp": "d/one.hpp",
            "c/c.hpp": "d/two.hpp",
            "d/one.hpp": "d/two.hpp",
            "d/two.hpp": "one.hpp",
        }
        self.assertEqual(cycles_among(includes), [])

    def test_a_cycle_is_shown_once_with_one_include_for_each_edge(self) -> None:
        includes = {
            "core/a/a.hpp": "vector core/b/b.hpp",
            "core/a/more.hpp": "core/b/b.hpp",
            "core/b/b.hpp": "",
            "core/b/b.cpp": "../c/deep/c.hpp",
            "core/c/deep/c.hpp": "core/a/more.hpp",
            "sim/outside.hpp": "core/a/a.hpp",
        }
        wanted = (
            "include cycle between folders: "
            "src/core/a -> src/core/b -> src/core/c/deep -> src/core/a\n"
            "  src/core/a/a.hpp:2 includes src/core/b/b.hpp\n"
            "  src/core/b/b.cpp:1 includes src/core/c/deep/c.hpp\n"
            "  src/core/c/deep/c.hpp:1 includes src/core/a/more.hpp"
        )
        self.assertEqual(cycles_among(includes), [wanted])

    def test_a_folder_and_its_subfolder_are_separate_nodes(self) -> None:
        includes = {"net/lane.hpp": "", "net/tcp/lane.hpp": "net/lane.hpp"}
        self.assertEqual(cycles_among(includes), [])
        self.assertEqual(len(cycles_among(includes | {"net/all.cpp": "net/tcp/lane.hpp"})), 1)

    def test_every_folder_on_a_cycle_is_reported(self) -> None:
        includes = {"a/a.hpp": "b/b.hpp", "b/b.hpp": "a/a.hpp c/c.hpp", "c/c.hpp": "b/b.hpp"}
        found = [message.splitlines()[0].partition(": ")[2] for message in cycles_among(includes)]
        self.assertEqual(found, ["src/a -> src/b -> src/a", "src/c -> src/b -> src/c"])


class Units(unittest.TestCase):
    def test_every_file_is_in_one_unit_even_if_nothing_compiles_it(self) -> None:
        names = (
            "src/a/one.cpp",
            "src/a/two.cpp",
            "src/a/one.hpp",
            "src/a/stray.cpp",
            "src/b/b.hpp",
        )
        one, two, header, stray, lonely = files = [ROOT / name for name in names]
        library = Target("library", ("-DX",))
        units = plan(files, {one: library, two: library})
        self.assertCountEqual([u.files for u in units], [[one, header, two], [stray], [lonely]])
        self.assertEqual({unit.flags for unit in units}, {library.flags})

    def test_files_that_are_built_as_one_are_checked_as_one(self) -> None:
        one, two, other = files = [ROOT / name for name in ("a/1.cpp", "b/2.cpp", "b/3.cpp")]
        first, second = (Target("library", (), unity) for unity in ("first", "second"))
        units = plan(files, {one: first, two: first, other: second})
        self.assertCountEqual([unit.files for unit in units], [[one, two], [other]])


SYSTEM_HEADER = """
namespace library { class Widget {}; }
#define DECLARE_CASE void declared_by_macro()
"""
FAULTY_SOURCE = """
#include <library.hpp>
namespace own { class Widget; }
DECLARE_CASE { int BadName = 0; }
template <class T> int* in_template(T) { return 0; }
int* instance = in_template(library::Widget{});
"""


class Plugin(unittest.TestCase):
    def test_it_hides_no_finding(self) -> None:
        target = tidy.plugin_target()
        if target is None:
            self.assertNotIn("CI", os.environ, "the headers of Clang and LLVM are missing")
            self.skipTest("the headers of Clang and LLVM are missing")
        tidy.BUILD.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "library.hpp").write_text(SYSTEM_HEADER)
            source = Path(folder, "faulty.cpp")
            source.write_text(FAULTY_SOURCE)
            unit = tidy.Unit((f"-isystem{folder}",), [source])
            found = tidy.check(unit, tidy.build_plugin(target))
            self.assertEqual(found, tidy.check(unit, None))
        self.assertCountEqual(
            re.findall(r"\[([a-z-]+),", "".join(found)),
            [
                "bugprone-forward-declaration-namespace",
                "readability-identifier-naming",
                "modernize-use-nullptr",
            ],
        )
