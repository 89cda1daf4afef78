"""The comparison's table, from scripted programs in place of the two engines."""

import json
import re
import subprocess
import sys

import pytest


def program(path, output, status=0, usage=""):
    """It adds its arguments to PATH.calls."""
    path.write_text(
        f'#!/bin/sh\n[ "$1" = --help ] && echo "{usage}" && exit\necho "$@" >> "$0.calls"\n'
        f"echo '{json.dumps(output)}'\necho why >&2\nexit {status}\n"
    )
    path.chmod(0o755)
    return path


def compare(source_dir, folder, peer, *flags):
    trials = [
        {"kind": "prefill", "tokens_per_second": 200},
        {"kind": "decode", "tokens_per_second": 30},
        {"kind": "verify", "tokens_per_second": 96, "decode_steps": 2.5},
    ]
    ours = program(folder / "ours", {"trials": trials, "peak_resident_bytes": 7 << 20})
    model = folder / "a model.gguf"
    model.touch()
    command = [sys.executable, "-m", "bench.cpu_peer", "--tokspur", ours, "--peer", peer]
    command += ["--rounds", "2", *flags, model]
    return subprocess.run(command, cwd=source_dir, capture_output=True, text=True, check=False)


PEER_TESTS = [{"n_gen": 0, "avg_ts": 100}, {"n_gen": 64, "avg_ts": 20}]


def test_the_ratio_is_ours_over_the_peers(source_dir, tmp_path):
    table = compare(source_dir, tmp_path, program(tmp_path / "peer", PEER_TESTS)).stdout
    assert "decode, tok/s | 30.0 (30.0-30.0) | 20.0 (20.0-20.0) | 1.50 (1.50-1.50) |" in table
    assert "8 rows, in decode steps | 2.50 (2.50-2.50) |" in table
    assert "(the file has 0) | 7 |" in table


@pytest.mark.parametrize(
    ("usage", "peer_flags", "depth", "row"),
    [
        ("-d, --n-depth", "-p 512 -n 64 -d 99", 99, "prefill after 99, tok/s"),
        ("-gp", "-p 512 -n 0 -gp 99,64", 0, "prefill, tok/s"),
    ],
)
def test_both_prefill_at_the_same_depth(source_dir, tmp_path, usage, peer_flags, depth, row):
    peer = program(tmp_path / "peer", PEER_TESTS, usage=usage)
    table = compare(source_dir, tmp_path, peer, "--depth", "99").stdout
    assert row in table
    assert "decode after 99, tok/s" in table
    assert peer_flags in (tmp_path / "peer.calls").read_text()
    assert re.search(
        rf"--prefill 512 \S+ \d+ --depth {depth} ", (tmp_path / "ours.calls").read_text()
    )


def test_a_failed_run_ends_the_comparison_with_its_log(source_dir, tmp_path):
    result = compare(source_dir, tmp_path, program(tmp_path / "peer", [], status=3))
    assert result.returncode == 1
    assert "failed:\nwhy" in result.stderr
