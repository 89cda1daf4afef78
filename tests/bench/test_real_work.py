"""The benchmark of real work, with a real agent and a scripted server in place of the model."""

import json
import subprocess
import sys

import pytest

from bench.enclosure import installed_agent, why_no_enclosure
from bench.qualify.tasks import load_tasks
from bench.real_work import TASKS
from bench.real_work.attempt import make_repository, verdict_on
from support.serving import write_small_model


def test_only_a_change_to_the_sources_mends_a_task(tmp_path):
    tasks = load_tasks()[: len(TASKS)]
    assert tuple(task.name for task in tasks) == TASKS
    task, repository = tasks[0], tmp_path / "repo"
    make_repository(task, repository)
    source = repository / "rectangle.py"
    (repository / "tests.py").write_text("print('passed')\n")
    assert verdict_on(task, repository) == "nothing was changed"
    source.write_text(source.read_text() + "# mended\n")
    assert verdict_on(task, repository) == "assert area(3, 4) == 12"
    source.write_text("raise SystemExit\n")
    assert "ended before" in verdict_on(task, repository)
    source.unlink()
    assert verdict_on(task, repository) == "rectangle.py is gone"
    source.write_text(task.fixed()["rectangle.py"])
    assert verdict_on(task, repository) is None


def test_attempts_are_recorded_in_parts(built, build_dir, source_dir, tmp_path):
    if reason := why_no_enclosure():
        pytest.skip(reason)
    if not installed_agent("codex", build_dir / "agents"):
        pytest.skip(f"codex is not installed: run `bash scripts/agents.sh {build_dir / 'agents'}`")
    model, out = write_small_model(tmp_path / "small"), tmp_path / "out"
    program = tmp_path / "scripted-tokspur"
    program.write_text(
        f'#!/bin/sh\n[ "$1" = serve ] && exec "{built("scripted_server")}" "$3" 131072 "{tmp_path}"'
        f'\nexec "{built("tokspur")}" "$@"\n'
    )
    program.chmod(0o755)
    command = f"sed -i s/+/*/ rectangle.py; touch {tmp_path}/escaped"
    call = json.dumps({"name": "exec_command", "arguments": {"cmd": command}})
    (tmp_path / "reply-0").write_text(f"<tool_call>\n{call}\n</tool_call>")
    (tmp_path / "reply-1").write_text("It is mended.")

    def run(*flags):
        places = ["--model", model, "--out", out, "--tokspur", program]
        bench = [sys.executable, "-m", "bench.real_work", "--installed", build_dir / "agents"]
        words = [*bench, *places, "--agents", "codex", *flags]
        return subprocess.check_output(words, cwd=source_dir, text=True, timeout=300)

    run("--tasks", "rectangle")
    first_prompt = (tmp_path / "prompt-0").read_text()
    table = run("--tasks", "parity", "--seconds", "0.001")
    record = json.loads((out / "record.json").read_text())
    first, second = record["attempts"]
    assert record["version"] == 1
    assert (first["mended"], first["exit_status"], first["requests"]) == (True, 0, 2)
    assert (second["mended"], second["exit_status"]) == (False, None)
    assert "(out of time)" in table and "codex: 1 of 2 attempts" in table
    transcript = (out / first["transcript"]).read_text()
    assert first_prompt in transcript and "It is mended." in transcript
    assert not (tmp_path / "escaped").exists()
