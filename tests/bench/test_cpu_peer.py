"""The comparison's table, from scripted programs in place of the two engines."""

import json
import subprocess
import sys


def program(path, output, status=0):
    path.write_text(f"#!/bin/sh\necho '{json.dumps(output)}'\necho why >&2\nexit {status}\n")
    path.chmod(0o755)
    return path


def compare(source_dir, folder, peer):
    trials = [{"kind": "decode", "tokens_per_second": 30}]
    ours = program(folder / "ours", {"trials": trials, "peak_resident_bytes": 7 << 20})
    model = folder / "a model.gguf"
    model.touch()
    command = [sys.executable, "-m", "bench.cpu_peer", "--tokspur", ours, "--peer", peer]
    command += ["--prefill", "0", "--rounds", "2", model]
    return subprocess.run(command, cwd=source_dir, capture_output=True, text=True, check=False)


def test_the_ratio_is_ours_over_the_peers(source_dir, tmp_path):
    peer = program(tmp_path / "peer", [{"n_gen": 64, "avg_ts": 20}])
    table = compare(source_dir, tmp_path, peer).stdout
    assert "decode, tok/s | 30.0 (30.0-30.0) | 20.0 (20.0-20.0) | 1.50 (1.50-1.50) |" in table
    assert "(the file has 0) | 7 |" in table


def test_a_failed_run_ends_the_comparison_with_its_log(source_dir, tmp_path):
    result = compare(source_dir, tmp_path, program(tmp_path / "peer", [], status=3))
    assert result.returncode == 1
    assert "failed:\nwhy" in result.stderr
