"""The whole program on the Metal host code, over the fake Metal, and the Mac executable itself."""

import struct
import subprocess

import pytest

from support.serving import serve, write_small_model

PROMPT = {"prompt": "Seven tokens", "max_tokens": 4, "logprobs": 0, "logit_bias": {ord("A"): 100}}


@pytest.fixture(scope="module")
def program(build_dir):
    if not (build_dir / "tokspur_fake_metal").is_file():
        pytest.skip("NO METAL CHECKS: the fake Metal needs x86-64 Linux, clang-19 and METAL_CPP")
    return build_dir / "tokspur_fake_metal"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_small_model(tmp_path_factory.mktemp("models") / "small")


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """machine("m1") sets what the fake Metal is. Verdicts are kept in a fresh folder."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("FAKE_METAL_FAILURE", str(tmp_path / "fail"))
    return lambda words: monkeypatch.setenv("FAKE_METAL", words)


def logprobs(server):
    return server.post("/v1/completions", **PROMPT)["choices"][0]["logprobs"]["token_logprobs"]


def test_an_m5_checks_once_serves_and_outlives_a_failed_buffer(program, model, machine, tmp_path):
    machine("")
    with serve(program, model) as cpu:
        want = logprobs(cpu)
    with serve(program, model, device="auto") as server:
        assert "checking the kernels" in server.log
        assert "on GPU (Fake M5 Max, Metal tensor operations)" in server.log
        first = logprobs(server)
        assert first == pytest.approx(want, abs=0.15)  # as between the CPU and a real GPU

        (tmp_path / "fail").touch()
        with server.send("/v1/completions", PROMPT | {"prompt": "Another"}) as connection:
            response = connection.getresponse()
            assert response.status == 500
            assert b"Impacting Interactivity" in response.read()
        (tmp_path / "fail").unlink()
        assert logprobs(server) == first

    with serve(program, model, device="auto") as server:
        assert "checking the kernels" not in server.log
        assert "Metal tensor operations)" in server.log


def test_a_tier_that_does_not_compile_steps_down_with_the_message(program, model, machine):
    machine("tensor-compile-error")
    with serve(program, model, device="gpu") as server:
        assert "no Metal tensor operations: the kernels do not compile" in server.log
        assert "no member named 'tensor_ops'" in server.log
        assert "on GPU (Fake M5 Max, Metal simdgroup matrices)" in server.log
        assert len(logprobs(server)) == 4


def test_wrong_answers_step_down_to_the_cpu_until_the_system_changes(program, model, machine):
    machine("tensor-wrong simdgroup-wrong")
    report = subprocess.run([program, "doctor"], capture_output=True, text=True, check=False)
    assert report.returncode == 1
    failures = [line for line in report.stdout.splitlines() if "FAILED" in line]
    assert [line.split()[:2] for line in failures] == [["Gated", "DeltaNet"]] * 2
    assert "active   CPU" in report.stdout

    machine("")
    with serve(program, model, device="auto") as server:
        assert "using the CPU: no Metal tensor operations: Gated DeltaNet" in server.log
    machine("macos-26.2")
    with serve(program, model, device="auto") as server:
        assert "checking the kernels" in server.log
        assert "Metal simdgroup matrices)" in server.log


def test_the_mac_executable_is_arm64_and_links_only_apples_libraries(build_dir):
    executable = build_dir / "macos/tokspur"
    if not executable.is_file():
        pytest.skip("NO MAC EXECUTABLE: `make macos` builds it")
    data = executable.read_bytes()
    magic, processor, _, kind, commands = struct.unpack_from("<5I", data)
    assert (magic, processor, kind) == (0xFEEDFACF, 0x0100000C, 2)
    libraries, at = set(), 32
    for _ in range(commands):
        command, size, name_at = struct.unpack_from("<3I", data, at)
        if command in (0xC, 0x80000018):  # a library, needed or weak
            libraries.add(data[at + name_at : at + size].rstrip(b"\0").decode())
        at += size
    assert all(name.startswith(("/usr/lib/", "/System/Library/")) for name in libraries)
    expected = "Metal Foundation CoreGraphics libobjc.A.dylib libcurl.4.dylib libSystem.B.dylib"
    assert {name.rpartition("/")[2] for name in libraries} == set(expected.split())
