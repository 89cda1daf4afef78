"""A short soak passes, and one whose server leaks, or answers otherwise than cold runs, fails."""

import re
import subprocess
import sys

import pytest

# Loses 32 KiB with each connection, and never touches them, so they do not become resident.
LEAK = """
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>
extern "C" int accept(int listener, void* address, void* length) {
  void* volatile lost = malloc(32 << 10);
  return syscall(SYS_accept4, listener, address, length, 0);
}"""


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


@pytest.mark.skipif(sys.platform != "linux", reason="the leak is planted with LD_PRELOAD")
def test_a_slow_leak_is_found(built, source_dir, tmp_path):
    library = tmp_path / "leak.so"
    compiler = ["c++", "-shared", "-fPIC", "-x", "c++", "-", "-o", library]
    subprocess.run(compiler, input=LEAK, text=True, check=True)
    flags = ["--requests", "200", "--rounds", "4", "--preload", library]
    result, counts = soak(source_dir, built("tokspur"), *flags)
    assert result.returncode == 1
    assert counts["leaks"] == 1 and counts["wrong answers"] == 0
