import json

import pytest


@pytest.fixture(scope="session")
def on_fake_metal(build_dir):
    """on_fake_metal("tokspur") is the path of that program, as linked with the fake Metal."""

    def find(name):
        if not (build_dir / "tokspur_fake_metal").is_file():
            pytest.skip(
                "NO METAL CHECKS: the fake Metal needs x86-64 Linux, clang-19 and METAL_CPP"
            )
        return build_dir / f"{name}_fake_metal"

    return find


@pytest.fixture
def passed_before(build_dir, monkeypatch, tmp_path):
    """passed_before(tier) writes the verdict of an earlier start, as the first release did."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    def write(tier, chip="M5 Max", system="26.4 (Build 25E246)"):
        kernels = json.loads((build_dir / "kernels/kernel_hash.inc").read_text())
        subject = f"Fake {chip}, {tier}; macOS Version {system}; kernels {kernels}"
        verdict = tmp_path / "tokspur/checks" / tier.replace(" ", "-")
        verdict.parent.mkdir(parents=True, exist_ok=True)
        verdict.write_text(f"tokspur check 1; {subject}\npassed\n")

    return write
