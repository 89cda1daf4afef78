"""One agent's attempt at one task."""

import os
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from bench.enclosure import OWN_PROCESSES, clean_environment
from bench.qualify import HERE, Json
from bench.qualify.agent import cause_in
from bench.qualify.tasks import Task, complaint_about
from bench.real_work.arguments import arguments_for
from bench.real_work.transcript import Relay, ask

TEST_SECONDS = 20
COUNTS = ("count", "reused_tokens", "read_tokens", "generated_tokens")
NO_LIMIT = "-1"


def make_repository(task: Task, folder: Path) -> None:
    folder.mkdir(parents=True)
    for name, text in (task.files | {task.tests_name: task.test_program("passed")}).items():
        (folder / name).write_text(text)
    # With a fixed date the commit's hash, which agents put in their prompts, repeats too.
    author = {"NAME": "Bench", "EMAIL": "bench@example.invalid", "DATE": "2026-01-01T00:00:00Z"}
    environment = {
        f"GIT_{who}_{k}": v for who in ("AUTHOR", "COMMITTER") for k, v in author.items()
    }
    for command in ("init --quiet --initial-branch=main", "add .", "commit --quiet -m Start"):
        subprocess.run(["git", *command.split()], cwd=folder, env=environment, check=True)


def verdict_on(task: Task, repository: Path) -> str | None:
    """Why the task is not mended. Only its own sources are taken, to meet pristine tests."""
    if gone := [name for name in task.files if not (repository / name).is_file()]:
        return f"{gone[0]} is gone"
    files = {name: (repository / name).read_text(errors="replace") for name in task.files}
    if files == task.files:
        return "nothing was changed"
    complaint = complaint_about(task, files, TEST_SECONDS)
    return complaint and cause_in(complaint)


@dataclass(frozen=True)
class Bench:
    tokspur: Path
    port: int  # of the server
    effort: str
    seconds: float  # for one attempt
    desk: Path  # emptied for each attempt, so that every prompt has the same paths

    def attempt(self, agent: Path, task: Task, transcript: Path) -> Json:
        shutil.rmtree(self.desk, ignore_errors=True)
        repository = self.desk / "repo"
        make_repository(task, repository)
        before, start = self.counts_when_idle(), time.monotonic()
        with Relay(self.port, transcript) as relay:
            arguments = arguments_for(agent.name, task, repository)
            relay.write(f"===== {agent.name} {arguments}")
            status, output = self.launch(agent, arguments, relay.server_port, repository)
            seconds = time.monotonic() - start
            after = self.counts_when_idle()
            complaint = verdict_on(task, repository)
            relay.write(f"\n\n===== THE AGENT'S OUTPUT\n{output}")
            for name in filter(lambda name: (repository / name).is_file(), task.files):
                relay.write(f"\n===== {name}\n{(repository / name).read_text(errors='replace')}")
            relay.write(f"\n===== {complaint or 'mended'}\n")
        counts = {name: after[name] - before[name] for name in COUNTS}
        return {
            "agent": agent.name,
            "task": task.name,
            "mended": complaint is None,
            "cause": complaint or "",
            "exit_status": status,  # null if its time ran out
            "seconds": round(seconds, 1),
            "requests": counts.pop("count"),
            **counts,
        }

    def launch(
        self, agent: Path, arguments: list[str], port: int, repository: Path
    ) -> tuple[int | None, str]:
        """The agent runs what the model writes, so it can write only on the desk."""
        confine = [sys.executable, "-IS", HERE / "confine.py", "private", NO_LIMIT, NO_LIMIT]
        launch = [self.tokspur, "launch", "--port", port, "--effort", self.effort, agent.name]
        command = [*OWN_PROCESSES, *confine, "env", "-C", repository, *launch, *arguments]
        with subprocess.Popen(
            [str(word) for word in command],
            cwd=self.desk,
            env=clean_environment(agent, self.desk),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            process_group=0,  # killed alone just as it starts, it would leave its child running
        ) as process:
            try:
                output = process.communicate(timeout=self.seconds)[0]
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                return None, process.communicate()[0]
            except KeyboardInterrupt:  # the terminal's signal does not reach that group
                os.killpg(process.pid, signal.SIGKILL)
                raise
        return process.returncode, output

    def counts_when_idle(self) -> Json:
        while (status := ask(self.port, "/status"))["queue"]["running"]:
            time.sleep(0.1)
        turns: Json = status["turns"]
        return turns
