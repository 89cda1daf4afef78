"""The benchmark of the work around the model, at a small size."""

import subprocess
import sys

import pytest

from support.serving import write_small_model


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_it_times_requests_whose_prefix_is_known(built, source_dir, tmp_path):
    model = write_small_model(tmp_path / "small")
    command = [sys.executable, "-m", "bench.intake", model, model / "chat_template.jinja"]
    command += ["--program", built("tokspur"), "--scale", "0.03", "--repeats", "1", "--pause", "0"]
    output = subprocess.check_output(command, cwd=source_dir, text=True)
    rows = [line.split("|")[3:5] for line in output.splitlines()[2:]]
    assert len(rows) == 11
    assert all(int(read) <= 32 < int(tokens) for tokens, read in rows)
