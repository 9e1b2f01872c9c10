"""Checks the manual's code and links. The arguments are a C++ compiler and its flags."""

import re
import shlex
import subprocess
import sys
import unittest
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
COMPILER = shlex.split(" ".join(sys.argv[1:]))


def blocks(language):
    found = []
    for page in PAGES:
        text = page.read_text()
        for match in re.finditer(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
            found.append((page, text.count("\n", 0, match.start(1)) + 1, match[1]))
    assert found, language
    return found


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


class Manual(unittest.TestCase):
    def runs(self, command, text):
        result = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
        self.assertEqual(result.returncode, 0, result.stderr)

    def test_cpp_compiles(self):
        source = '#include "surroundings.h"\n'
        for number, (page, line, code) in enumerate(blocks("cpp")):
            # An include inside a function does nothing, since surroundings.h has had it already.
            placed = f'\n#line {line} "{page}"\n{code}'
            if "ALLFOLD_REDUCERS" in code or "int main" in code:
                names = (
                    "main",
                    "allfoldRegisterReducers",
                    "allfoldReducerLayout",
                )  # Each has its own.
                source += "".join(f"#undef {n}\n#define {n} {n}{number}\n" for n in names) + placed
            else:
                source += f"struct Block{number} : Surroundings {{ void run() {{ {placed} }} }};\n"
        folders = ["tests/docs", "tests/cuda/simulator"]
        flags = ["-std=c++20", "-fsyntax-only", *(f"-I{ROOT / folder}" for folder in folders)]
        self.runs([*COMPILER, *flags, "-DOMPI_SKIP_MPICXX", "-x", "c++", "-"], source)

    def test_cmake_is_that_of_the_tested_consumer(self):
        projects = ROOT.glob("tests/packages/consumer/**/CMakeLists.txt")
        consumer = "".join(path.read_text() for path in projects)
        for _, _, code in blocks("cmake"):
            for line in code.splitlines():
                self.assertIn(line.split("#")[0].strip(), consumer)

    def test_commands_parse_and_name_files_that_exist(self):
        for _, _, code in blocks("sh"):
            self.runs(["bash", "-n"], code)
            for path in re.findall(r"\b(?:scripts|python|docker)/[\w./-]+", code):
                self.assertTrue((ROOT / path).exists(), path)

    def test_links_lead_somewhere(self):
        for page in PAGES:
            for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
                target = page.parent / path if path else page
                self.assertTrue(target.exists(), f"{page.name}: {path}")
                if anchor:
                    self.assertIn(anchor, anchors(target), page.name)

    def test_every_variable_is_listed(self):
        files = [*ROOT.glob("src/*/*.cc"), ROOT / "python/_allfold_switch.py"]
        sources = "".join(path.read_text() for path in files)
        listed = re.findall(r"^\| `(ALLFOLD_\w+)`", (ROOT / "docs/settings.md").read_text(), re.M)
        self.assertEqual(set(re.findall(r'"(ALLFOLD_[A-Z_]+)"', sources)), set(listed))


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
