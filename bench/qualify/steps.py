"""A run is a list of short steps, each on a server of its own."""

import contextlib
import copy
import os
import secrets
import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from bench.qualify import ROOT, Json, QualifyError
from bench.qualify.agent import Limits, attempt
from bench.qualify.client import ServerError
from bench.qualify.engines import Engine, Server
from bench.qualify.machine import MemoryWatch, end_tree
from bench.qualify.tasks import Task
from bench.qualify.traffic import Request, Trace

TASKS_IN_A_STEP = 7
REPLAYED_REPLY_TOKENS = 4
OWN_BUILD = """cmake -B "$SCRATCH" -G Ninja -DCMAKE_UNITY_BUILD=ON &&
cmake --build "$SCRATCH" --clean-first -j "$JOBS\""""


@dataclass(frozen=True)
class Workload:
    tasks: list[Task]
    attempts: int
    limits: Limits
    temperature: float
    traces: list[Trace]
    replays: int
    longest_pause: float
    build: str  # a shell command, or empty


@dataclass(frozen=True)
class Step:
    engine: str
    kind: str  # tasks, replay, or build: a replay beside a build
    round: int
    part: int  # which group of tasks, or which trace


def plan(workload: Workload, timed: list[str], untimed: list[str]) -> list[Step]:
    """The timed engines take turns at each piece of work, and their order is reversed from one
    piece to the next and from one round to the next. The others do each piece once, at the end."""
    groups = -(-len(workload.tasks) // TASKS_IN_A_STEP)
    pieces = [
        ("tasks", round_, part) for round_ in range(workload.attempts) for part in range(groups)
    ]
    parts = range(len(workload.traces))
    pieces += [("replay", round_, part) for round_ in range(workload.replays) for part in parts]
    last = [Step(name, *piece) for name in untimed for piece in pieces if piece[1] == 0]
    if workload.build:
        pieces.append(("build", 0, len(workload.traces) - 1))
    order = {0: timed, 1: timed[::-1]}
    return [Step(name, *piece) for piece in pieces for name in order[sum(piece[1:]) % 2]] + last


def attempt_tasks(server: Server, workload: Workload, step: Step) -> Iterator[Json]:
    # Every engine has defaults of its own for these.
    sampling = {"temperature": workload.temperature, "seed": step.round, "top_p": 0.95, "top_k": 20}
    sampling |= {"min_p": 0, "presence_penalty": 0}
    for task in workload.tasks[step.part * TASKS_IN_A_STEP :][:TASKS_IN_A_STEP]:
        yield (result := attempt(server.client, task, workload.limits, sampling))
        if result["outcome"] == "error":
            server.revive()


def marked(body: Json, mark: str) -> Json:
    """A server that we cannot restart still holds the last round, which this sets apart."""
    body = copy.deepcopy(body)
    holder, key = (body["messages"][0], "content") if body.get("messages") else (body, "prompt")
    if isinstance(holder.get(key), str):
        holder[key] = f"{mark}\n{holder[key]}"
    return body


def time_request(server: Server, request: Request, body: Json, seconds: float) -> Json:
    body = body | {"max_tokens": REPLAYED_REPLY_TOKENS, "temperature": 0}
    try:
        reply = server.client.ask(body, seconds, request.headers)
    except (ServerError, TimeoutError) as error:
        server.revive()
        return {"error": str(error) or f"no answer in {seconds:g} s"}
    return {
        "prompt_tokens": reply.prompt_tokens,
        "reused_tokens": reply.reused_tokens,
        "seconds": reply.first_token_seconds,
    }


def replay(server: Server, workload: Workload, step: Step) -> Iterator[Json]:
    trace = workload.traces[step.part]
    attached, mark = bool(server.engine.url), secrets.token_hex(4)
    for number, request in enumerate(trace.requests, 1):
        time.sleep(min(request.pause, workload.longest_pause))
        if request.restarts:
            server.restart()
        body = marked(request.body, mark) if attached else request.body
        timing = time_request(server, request, body, workload.limits.attempt_seconds)
        kind = "return" if attached and request.kind == "restart" else request.kind
        yield {"trace": trace.name, "request": number, "kind": kind} | timing


@contextlib.contextmanager
def building(command: str, folder: Path) -> Iterator[None]:
    """Runs the command again and again, on half of the cores."""
    jobs = max(1, (os.cpu_count() or 1) // 2)
    settings = {"SCRATCH": str(folder / "build"), "JOBS": str(jobs), "CCACHE_DISABLE": "1"}
    with (folder / "build.log").open("w+b") as log:
        process = subprocess.Popen(
            ["sh", "-c", 'while sh -c "$0"; do :; done', command],
            cwd=ROOT,
            env=os.environ | settings | {"TMPDIR": str(folder)},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )
        try:
            yield
            if process.poll() is not None:
                log.seek(0)
                raise QualifyError(
                    f"the build failed:\n{log.read()[-2000:].decode(errors='replace')}"
                )
        finally:
            end_tree(process)


def take_step(step: Step, engine: Engine, workload: Workload, values: Json, api_key: str) -> Json:
    work = attempt_tasks if step.kind == "tasks" else replay
    with contextlib.ExitStack() as stack:
        scratch = tempfile.TemporaryDirectory(prefix="qualify-", ignore_cleanup_errors=True)
        folder = Path(stack.enter_context(scratch))
        watch = stack.enter_context(MemoryWatch())
        server = stack.enter_context(Server(engine, values, folder, watch, api_key))
        if step.kind == "build":
            stack.enter_context(building(workload.build, folder))
        samples = list(work(server, workload, step))
        server.stop()
        memory = watch.result() | {"disk_bytes": server.disk_bytes()}
    return vars(step) | {
        "start_seconds": server.start_seconds,
        "memory": memory,
        "samples": samples,
    }
