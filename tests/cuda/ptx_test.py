"""Reads the kernels as compiled. CTest sets KEPT, where nvcc left their PTX, and PTXAS."""

import os
import re
import subprocess
import unittest
from pathlib import Path

FILES = {path: path.read_text() for path in Path(os.environ["KEPT"]).glob("*.ptx")}
SIXTEEN_BYTES = r"\.global(\.nc)?\.(v4\.[bufs]32|v2\.[bufs]64)"


def contiguous_kernels(text):
    return dict(re.findall(r"^[^\n]*\.entry (\w*vectorKernel\w*)\((.*?)^}", text, re.M | re.S))


class Ptx(unittest.TestCase):
    def test_contiguous_kernels_move_sixteen_bytes_at_a_time(self):
        kernels = [item for text in FILES.values() for item in contiguous_kernels(text).items()]
        self.assertGreater(len(kernels), 250)
        for name, body in kernels:
            self.assertGreaterEqual(len(re.findall("ld" + SIXTEEN_BYTES, body)), 4, name)
            self.assertTrue(re.search("st" + SIXTEEN_BYTES, body), name)
            self.assertFalse(".local" in body, name)

    def test_contiguous_kernels_do_not_spill(self):
        for path, text in FILES.items():
            names = list(contiguous_kernels(text))
            for machine in ("sm_80", "sm_90") if names else ():
                flags = ["-v", "-arch", machine, "--entry", ",".join(names), "-o", os.devnull]
                log = subprocess.run(
                    [os.environ["PTXAS"], *flags, path], capture_output=True, text=True, check=True
                ).stderr
                uses = re.findall(r"(\d+) bytes (?:stack frame|spill stores|spill loads)", log)
                self.assertGreaterEqual(len(uses), 3 * len(names))
                self.assertEqual(set(uses), {"0"}, f"{path.name} on {machine}")

    def test_no_byte_is_stored_from_a_sixteen_bit_float(self):
        # ptxas 13.0 converts the float's value instead; see copyUnaligned().
        converting = 0
        for text in FILES.values():
            for name, body in re.findall(r"^[^\n]*\.entry (\w+)\((.*?)^}", text, re.M | re.S):
                floats = set(re.findall(r"cvt\.rn\.b?f16\.f32\s+(%rs\d+)", body))
                stored = set(re.findall(r"st[.\w]*\.[ub]8\s+\[[^]]*\], (%rs\d+)", body))
                converting += bool(floats)
                self.assertEqual(floats & stored, set(), name)
        self.assertGreater(converting, 30)

    def test_nothing_is_fused_flushed_or_approximated(self):
        # ptxas may fuse an addition or a product that names no rounding.
        loose = r"\b(?:(?:fma|mad)\.\w+\.f(?:32|64)|(?:add|sub|mul)\.f(?:16|32|64)|ftz|approx)\b"
        self.assertTrue(FILES)
        for path, text in FILES.items():
            self.assertEqual(set(re.findall(loose, text)), set(), path.name)


if __name__ == "__main__":
    unittest.main()
