"""The executable holds kernels for AVX-512. Under qemu-user, no older processor may meet them."""

import platform
import re
import subprocess

import pytest


@pytest.mark.skipif(platform.machine() != "x86_64", reason="this build is not for x86-64")
@pytest.mark.parametrize(
    ("processor", "kernels"), [("Haswell", {"AVX2", "portable"}), ("Nehalem", {"portable"})]
)
def test_an_older_processor_runs_its_own_kernels(built, installed, processor, kernels):
    tests = "--gtest_filter=*CpuKernels.*Exact*:*Extreme*"
    command = [installed("qemu-x86_64"), "-cpu", processor, built("cpu_test"), tests]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    assert set(re.findall(r"OK \] \S+/(\w+)", result.stdout)) == kernels
