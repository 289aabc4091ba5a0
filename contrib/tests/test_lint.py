"""That contrib/lint enforces the layers, and lets no file escape clang-tidy."""

import unittest

from lib import ROOT
from lib.layers import violations
from lib.tidy import Target, plan

TREE = {
    "include/keel/keel.hpp",
    "src/base/list.hpp",
    "src/core/engine.hpp",
    "src/proto/machine.hpp",
    "src/transports/lane.hpp",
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
            ("include/keel/worker.hpp", "<fmt/core.h>"),
            ("src/unheard_of/file.cpp", "<vector>"),
        ):
            with self.subTest(path=path):
                self.assertEqual(len(violations(path, f"#include {name}", TREE)), 1)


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
