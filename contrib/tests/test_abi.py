"""That the ABI check lets additions through, and catches planted changes."""

import tempfile
import unittest
from pathlib import Path
from xml.etree import ElementTree

from lib import abi

HEADER = """
typedef struct keel_op_params { long struct_size; int flags; int tag; } keel_op_params_t;
typedef struct keel_piece { long size; } keel_piece_t;
enum keel_flag { KEEL_ONE = 1 };
extern "C" int keel_send(const keel_op_params_t* params, int tag);
namespace std { template <class T> T&& declval(); }
namespace keel {
struct Match { int tag; int mask; };
class Worker { public: int test(int request); };
}
"""
SYMBOLS = (
    abi.Symbol("keel_send", "keel_send", "KEEL_0.1"),
    abi.Symbol("_ZN4keel6Worker4testEi", "keel::Worker::test(int)", "KEEL_0.1"),
)


def describe(text: str, symbols: tuple[abi.Symbol, ...] = SYMBOLS) -> str:
    with tempfile.TemporaryDirectory() as name:
        c_part, opening, cpp_part = text.partition("namespace keel")
        headers = {Path(name, "a.h"): c_part, Path(name, "b.hpp"): opening + cpp_part}
        for path, part in headers.items():
            path.write_text(part)
        return abi.describe_types(Path(name), headers, symbols)


class Abi(unittest.TestCase):
    def test_additions_pass(self) -> None:
        old = describe(HEADER, SYMBOLS[:1])
        for before, after in (
            ("int tag; } keel_op", "int tag; long more; } keel_op"),
            ("KEEL_ONE = 1", "KEEL_ONE = 1, KEEL_TWO = 2"),
            ("struct Match", "struct Other { int tag; };\nstruct Match"),
        ):
            with self.subTest(after):
                self.assertEqual(abi.breakage(old, describe(HEADER.replace(before, after))), "")

    def test_changes_and_removals_fail(self) -> None:
        old = describe(HEADER)
        self.assertIn("keel_send", abi.breakage(old, describe(HEADER, SYMBOLS[1:])))
        for before, after in (
            ("int flags; int tag;", "int tag; int flags;"),
            ("int flags; int tag;", "long more; int flags; int tag;"),
            ("int flags; int tag;", "int tag; int flags; long more;"),
            ("long size;", "long size; long more;"),
            ("KEEL_ONE = 1", "KEEL_ONE = 2"),
            ("params, int tag", "params, long tag"),
            ("int mask;", "int mask; int more;"),
            ("int test(", "long test("),
        ):
            with self.subTest(after):
                self.assertNotEqual(abi.breakage(old, describe(HEADER.replace(before, after))), "")

    def test_a_new_symbol_needs_a_new_version(self) -> None:
        def corpus(**versions: str) -> str:
            symbols = (f"<elf-symbol name='{n}' version='{v}'/>" for n, v in versions.items())
            return f"<abi-corpus>{''.join(symbols)}</abi-corpus>"

        new = corpus(kept="KEEL_0.1", late="KEEL_0.1", added="KEEL_0.2")
        self.assertEqual(abi.added_to_old_versions(corpus(kept="KEEL_0.1"), new), ["late@KEEL_0.1"])
        self.assertEqual(abi.added_to_old_versions(new, new), [])

    def test_a_changed_layout_needs_a_new_soname_even_to_update_the_baseline(self) -> None:
        def interface(soname: str, header: str) -> abi.Interface:
            types = describe(header)
            corpus = ElementTree.fromstring(types)
            corpus.set("soname", soname)
            return abi.Interface(ElementTree.tostring(corpus, encoding="unicode"), types)

        grown = HEADER.replace("int mask;", "int mask; int more;")
        old, same, renamed = (
            interface(*each) for each in (("a.so.0", HEADER), ("a.so.0", grown), ("a.so.1", grown))
        )
        for updating in (False, True):
            self.assertEqual(abi.incompatibility(old, old, updating), "")
            self.assertIn("new soname", abi.incompatibility(old, same, updating))
        self.assertIn("--update", abi.incompatibility(old, renamed, updating=False))
        self.assertEqual(abi.incompatibility(old, renamed, updating=True), "")

    def test_a_foreign_or_unversioned_export_is_named(self) -> None:
        wrong = [abi.Symbol("_Z", "std::sort()", "KEEL_0.1"), abi.Symbol("keel_a", "keel_a", "")]
        self.assertEqual(len(abi.unwanted_exports([*SYMBOLS, *wrong], "keel")), 2)
