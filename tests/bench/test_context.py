"""The context benchmark, at a small size."""

import dataclasses
import subprocess
import sys

from bench.random_model import write_random_model
from support.serving import HYBRID, serve


def test_it_times_the_turns_that_it_says(built, source_dir, tmp_path):
    model = tmp_path / "model"
    write_random_model(model, dataclasses.replace(HYBRID, vocabulary=40000, hidden=64), "mlx")
    flags = ["--context", "1300", "--repeats", "2", "--cold-repeats", "1", "--pause", "0"]
    with serve(built("tokspur"), model) as server:
        command = [sys.executable, "-S", "-m", "bench.context", server.url, *flags]
        output = subprocess.check_output(command, cwd=source_dir, text=True)
    rows = {cells[0]: cells[1:] for line in output.splitlines() if (cells := line.split()[1::2])}
    for case in ("append", "edit", "branch"):
        assert int(rows[case][0]) >= 1300 - 32
        assert abs(int(rows[case][1]) - 128) <= 8
    for size in ("1300", "640", "160"):
        assert abs(int(rows[size][0]) - 1300) <= 16
