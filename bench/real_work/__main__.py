"""python -m bench.real_work: each agent gets each task once, and every attempt is reported."""

import argparse
import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from bench.enclosure import enclosed, has_only_loopback, installed_agent, why_no_enclosure
from bench.qualify import ROOT, Json
from bench.qualify.machine import hardware, output_of
from bench.qualify.tasks import load_tasks
from bench.real_work import AGENTS, MODEL, TASKS
from bench.real_work.attempt import Bench

FORMAT: Json = {"format": "tokspur real work", "version": 1}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m bench.real_work", description=__doc__)
    add = parser.add_argument
    add("--agents", nargs="+", choices=AGENTS, default=AGENTS)
    add("--tasks", nargs="+", choices=TASKS, default=TASKS)
    add("--model", default=MODEL, help="as for tokspur; default: %(default)s")
    add("--quantize", choices=["q4", "q8", "none"], default="q8", help="default: %(default)s")
    add("--context", type=int, help="default: the server's")
    add("--effort", default="none", help="default: %(default)s")
    add("--seconds", type=float, default=600, help="for one attempt; default: %(default)s")
    out = Path(tempfile.gettempdir()) / "real-work"
    add("--out", type=Path, default=out, help="attempts are added there; default: %(default)s")
    add("--tokspur", type=Path, default=ROOT / "build" / "tokspur")
    add("--installed", type=Path, default=ROOT / "build" / "agents", help="by scripts/agents.sh")
    add("--model-path", help=argparse.SUPPRESS)  # given inside the enclosure
    options = parser.parse_args()
    for name in ("out", "tokspur", "installed"):
        setattr(options, name, getattr(options, name).expanduser().resolve())
    return options


def find_agent(name: str, installed: Path) -> Path:
    return installed_agent(name, installed) or sys.exit(
        f"{name} is not installed: run `bash scripts/agents.sh {installed}`"
    )


def fit_flags(options: argparse.Namespace) -> list[str]:
    rounding = [] if options.quantize == "none" else ["--quantize", options.quantize]
    return rounding + (["--context", str(options.context)] if options.context else [])


def enter_enclosure(options: argparse.Namespace) -> int:
    """The model is fetched first, since there is no network inside."""
    if reason := why_no_enclosure():
        sys.exit(reason)
    if not options.tokspur.is_file():
        sys.exit(f"{options.tokspur} is not built: run `make`")
    path = os.path.expanduser(options.model)
    if not os.path.exists(path):
        pull = [options.tokspur, "pull", options.model, *fit_flags(options)]
        path = subprocess.run(pull, stdout=subprocess.PIPE, text=True).stdout.strip() or sys.exit(1)
    places = [f"--{name}={getattr(options, name)}" for name in ("out", "tokspur", "installed")]
    again = [sys.executable, "-m", "bench.real_work", *sys.argv[1:], *places, "--model-path", path]
    environment = {"PATH": os.environ["PATH"], "HOME": str(options.out), "PYTHONPATH": str(ROOT)}
    return subprocess.call(enclosed(again), env=environment)


@contextlib.contextmanager
def serving(options: argparse.Namespace) -> Iterator[int]:
    """Gives the port. The disk cache is in the output folder, where a later part finds it."""
    flags = ["--port", "0", "--effort", options.effort, "--cache-dir", options.out / "cache"]
    command = [options.tokspur, "serve", "--model", options.model_path, *flags, *fit_flags(options)]
    with (options.out / "server.log").open("a") as log, open(log.name) as lines:
        lines.seek(0, os.SEEK_END)
        with subprocess.Popen(command, stderr=log) as server:
            try:
                said = ""
                while not (port := re.search(r"serving .* at http://\S+:(\d+)\D", said)):
                    if server.poll() is not None:
                        sys.exit(said + lines.read())
                    time.sleep(0.05)
                    said += lines.read()
                yield int(port[1])
            finally:
                server.terminate()


def read_attempts(path: Path) -> list[Json]:
    record: Json = json.loads(path.read_text()) if path.exists() else FORMAT | {"attempts": []}
    if not FORMAT.items() <= record.items():
        sys.exit(f"{path} is not a record of real work in version {FORMAT['version']}")
    return list(record["attempts"])


def table_row(attempt: Json) -> str:
    result = "mended" if attempt["mended"] else f"not mended: {attempt['cause']}"
    if attempt["exit_status"] is None:
        result += " (out of time)"
    counts = ("seconds", "requests", "read_tokens", "reused_tokens", "generated_tokens")
    cells = [attempt["agent"], attempt["task"], attempt["effort"], result.replace("|", r"\|")]
    return f"| {' | '.join([*cells, *(f'{attempt[name]:.0f}' for name in counts)])} |"


def table(attempts: list[Json]) -> str:
    lines = [
        "| Agent | Task | Effort | Result | Seconds | Requests | Tokens read | Reused | Written |",
        "|---|---|---|---|---|---|---|---|---|",
        *map(table_row, attempts),
        "",
    ]
    for agent in dict.fromkeys(attempt["agent"] for attempt in attempts):
        mended = [attempt["mended"] for attempt in attempts if attempt["agent"] == agent]
        lines.append(f"- {agent}: {sum(mended)} of {len(mended)} attempts mended the code.")
    return "\n".join(lines) + "\n"


def main() -> None:
    options = parse_options()
    agents = [find_agent(name, options.installed) for name in options.agents]
    record = options.out / "record.json"
    attempts = read_attempts(record)
    if not (options.model_path and has_only_loopback()):
        sys.exit(enter_enclosure(options))

    options.out.mkdir(mode=0o700, parents=True, exist_ok=True)
    tasks = {task.name: task for task in load_tasks()}
    setting = {name: getattr(options, name) for name in ("model", "quantize", "context", "effort")}
    setting |= {"limit_seconds": options.seconds, "machine": hardware()}
    setting["commit"] = output_of("git", "-C", str(ROOT), "describe", "--always", "--dirty")
    with serving(options) as port:
        bench = Bench(options.tokspur, port, options.effort, options.seconds, options.out / "desk")
        for agent in agents:
            for task in options.tasks:
                transcript = options.out / f"{len(attempts) + 1:02}-{agent.name}-{task}.txt"
                transcript.write_text("")
                attempt = bench.attempt(agent, tasks[task], transcript)
                attempts.append(attempt | setting | {"transcript": transcript.name})
                draft = record.with_suffix(".new")
                draft.write_text(json.dumps(FORMAT | {"attempts": attempts}, indent=1) + "\n")
                draft.replace(record)
                (options.out / "report.md").write_text(table(attempts))
                print(table_row(attempts[-1]), file=sys.stderr)
    print(f"{table(attempts)}\nThe record and the transcripts are in {options.out}.")


if __name__ == "__main__":
    main()
