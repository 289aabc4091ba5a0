"""That no sample in the manual escapes the compiler."""

import unittest
from pathlib import Path

from lib.samples import plan, problems_in, read

PAGE = Path("page.md")


def problems(text: str) -> str:
    return "\n".join(problems_in({PAGE: text}))


class Samples(unittest.TestCase):
    def test_a_fragment_compiles_in_its_surroundings(self) -> None:
        text = "<!-- sample:\nint f(int given) { @ }\n-->\n\n```c\nint idle;\nreturn given;\n```\n"
        self.assertEqual(problems(text), "")

    def test_a_fragment_without_surroundings_is_still_compiled(self) -> None:
        self.assertIn("page.md:4:", problems("Text\n\n```c\nreturn 1;\n```\n"))

    def test_a_warning_fails_at_its_line_also_in_a_list(self) -> None:
        text = (
            "1. Item\n   <!-- sample: int f(long wide) { @ } -->\n   ```c\n   return wide;\n   ```"
        )
        self.assertRegex(problems(text), r"page\.md:4:.*conversion")

    def test_a_program_brings_its_own_headers(self) -> None:
        program = 'int main(void) { return puts("") < 0; }\n```\n'
        self.assertIn("puts", problems(f"```c\n{program}"))
        self.assertEqual(problems(f"```c\n#include <stdio.h>\n{program}"), "")

    def test_fragments_share_a_unit_but_not_their_names(self) -> None:
        text = "```cpp\nint a = 1;\n```\n```cpp\nint a = 2;\n```\n```cpp\nint b = a;\n```\n"
        self.assertEqual(len(plan(read(PAGE, text)[0])), 1)
        self.assertRegex(found := problems(text), r"page\.md:8:\d+: error")
        self.assertEqual(found.count("error:"), 1)

    def test_code_cannot_hide_behind_another_fence(self) -> None:
        for language in ("", "c++", "C", "hpp"):
            with self.subTest(language=language):
                self.assertIn("page.md:1: fence", problems(f"```{language}\nf();\n```\n"))
        self.assertEqual(problems("```\nidle -> sent\n```\n```sh\nf();\n```\n"), "")

    def test_a_comment_needs_its_sample(self) -> None:
        for rest in ("Text\n```c\nint a;\n```\n", "```sh\nls\n```\n"):
            with self.subTest(rest=rest):
                self.assertIn("page.md:1: no sample", problems(f"<!-- sample: @ -->\n{rest}"))
