"""A short soak passes, and one whose server answers otherwise than the cold runs fails."""

import re
import subprocess
import sys


def soak(source_dir, program, *flags):
    command = [sys.executable, "-m", "bench.soak", program, "--clients", "6", "--threads", "1"]
    result = subprocess.run([*command, *flags], cwd=source_dir, capture_output=True, text=True)
    counts = re.findall(r"^\| ([^|]+) \| (\d+) \|$", result.stdout, re.MULTILINE)
    return result, {name: int(count) for name, count in counts}


def test_a_short_soak_finds_no_fault(built, source_dir):
    result, counts = soak(source_dir, built("tokspur"), "--requests", "48", "--rounds", "4")
    assert result.returncode == 0, result.stdout + result.stderr
    assert counts["kills"] == 2
    assert counts["answers checked"] > 24 and counts["left by the client"] > 0


def test_other_rounding_counts_as_a_wrong_answer(built, source_dir):
    flags = ["--requests", "24", "--rounds", "2", "--kv-bits", "8"]
    result, counts = soak(source_dir, built("tokspur"), *flags)
    assert result.returncode == 1
    assert counts["wrong answers"] > 0
