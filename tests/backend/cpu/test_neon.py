"""The NEON kernels, cross-compiled and run under qemu-user."""

import subprocess
from pathlib import Path

import pytest

GOOGLETEST = Path("/usr/src/googletest/googletest")


def run(*command):
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def emulated(build_dir, installed):
    """emulated(processor, *arguments) is the output of the Arm build of cpu_test."""
    compiler, emulator = installed("aarch64-linux-gnu-g++"), installed("qemu-aarch64")
    if not GOOGLETEST.is_dir():
        pytest.skip(f"GoogleTest's sources are not in {GOOGLETEST}")
    build = build_dir / "neon"
    settings = [f"-DCMAKE_CXX_COMPILER={compiler}", f"-DGOOGLETEST={GOOGLETEST}"]
    run("cmake", "-S", Path(__file__).parent / "neon", "-B", build, "-G", "Ninja", *settings)
    run("cmake", "--build", build)
    return lambda cpu, *arguments: run(emulator, "-cpu", cpu, build / "cpu_test", *arguments)


def test_neon_passes_the_operator_suite(emulated):
    output = emulated("neoverse-n1", "--gtest_filter=*/NEON")
    assert "OK ] Cpu/OperatorSuite.ProjectAgreesWithTheReference/NEON" in output


def test_a_processor_without_dot_products_gets_the_portable_kernels(emulated):
    output = emulated("cortex-a72", "--gtest_filter=*CpuKernels*")
    assert "OK ] Cpu/CpuKernels.ProductsOfWholeCodesAreExact/portable" in output
    assert "NEON" not in output
