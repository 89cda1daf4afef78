"""The agent loop. It speaks plain text, so a model needs no tool calls, and it has no shell."""

import re
import time
from dataclasses import dataclass, field

from bench.qualify import Json
from bench.qualify.client import Client, Reply, ServerError
from bench.qualify.tasks import Files, Task, complaint_about

INSTRUCTIONS = """You fix code. To change a file, write its name on a line, and then the whole new \
file in a code block. The tests are then run for you. To see a file, write `read NAME` on a line. \
Do not explain."""

BLOCK = re.compile(r"^[ \t]*```[^\n`]*\n(.*?)^[ \t]*```", re.DOTALL | re.MULTILINE)
NAME_LINE = re.compile(r"[\s#*`]*(?:file:?[\s*`]+)?([\w./~-]+\.\w+)[\s*`:]*", re.IGNORECASE)
READ_LINE = re.compile(r"^[\s`]*read\s+`?([\w./~-]+\.\w+)[`.\s]*$", re.IGNORECASE | re.MULTILINE)
LONGEST_COMPLAINT = 600


@dataclass(frozen=True)
class Limits:
    turns: int
    reply_tokens: int
    attempt_seconds: float
    test_seconds: float


def listing(task: Task, name: str, text: str) -> str:
    return f"{name}\n```{task.language}\n{text}```"


def edits_in(reply: str, open_name: str, files: Files) -> Files:
    """Small models leave the name out, quote the old file and add examples. So if no block is
    named, the first that is new stands for the open file."""
    named, unnamed = {}, []
    for block in BLOCK.finditer(reply):
        line_before = reply[: block.start()].rstrip().rpartition("\n")[2]
        if name := NAME_LINE.fullmatch(line_before):
            named[name[1].removeprefix("./")] = block[1]
        elif block[1].split() != files[open_name].split() and not READ_LINE.fullmatch(block[1]):
            unnamed.append(block[1])
    return named or ({open_name: unnamed[0]} if unnamed else {})


@dataclass
class Workspace:
    task: Task
    files: Files
    open_name: str
    complaint: str | None = "No file was changed."
    test_seconds: float = 0
    replies: list[Reply] = field(default_factory=list)

    def opening(self) -> str:
        others = [name for name in [*self.files, self.task.tests_name] if name != self.open_name]
        shown = listing(self.task, self.open_name, self.files[self.open_name])
        request = f"{self.task.issue}\nWrite the corrected code."
        return f"{shown}\n\nOther files: {', '.join(others)}\n\n{request}"

    def act(self, reply: str, seconds: float) -> str:
        """Does what the reply says, and gives the next message."""
        reply = reply.rpartition("</think>")[2]
        edits = edits_in(reply, self.open_name, self.files)
        refused = edits.keys() - self.files.keys()
        notes = [f"{name} cannot be changed." for name in sorted(refused)]
        if edits.keys() - refused:
            self.files = {name: edits.get(name, text) for name, text in self.files.items()}
            start = time.perf_counter()
            self.complaint = complaint_about(self.task, self.files, seconds)
            self.test_seconds += time.perf_counter() - start
            notes.append(f"The tests fail:\n{shortened(self.complaint or '')}")
        readable = self.files | {self.task.tests_name: self.task.tests}
        for name in dict.fromkeys(READ_LINE.findall(reply)):
            known = name in readable
            notes.append(listing(self.task, name, readable[name]) if known else f"No {name} here.")
            if name in self.files:
                self.open_name = name
        return "\n\n".join(notes) or "Nothing was changed. Write the whole file in a code block."


def shortened(text: str) -> str:
    """A compiler's cause comes first, and Python's last."""
    half = LONGEST_COMPLAINT // 2
    return text if len(text) <= LONGEST_COMPLAINT else f"{text[:half]}\n...\n{text[-half:]}"


def cause_in(complaint: str) -> str:
    lines = complaint.splitlines()
    causes = [line for line in lines if re.search(r"error: |Assertion |^ +assert ", line)]
    if causes and not re.match(r"(?!AssertionError)\w+Error", lines[-1]):
        return causes[0].strip()[:160]
    return lines[-1][:160]


def converse(client: Client, space: Workspace, limits: Limits, sampling: Json) -> tuple[str, str]:
    """The outcome, and its cause."""
    deadline = time.monotonic() + limits.attempt_seconds

    def seconds_left() -> float:
        if (left := deadline - time.monotonic()) <= 0:
            raise TimeoutError
        return left

    messages = [{"role": "system", "content": INSTRUCTIONS}]
    message = space.opening()
    for _ in range(limits.turns):
        messages.append({"role": "user", "content": message})
        body = sampling | {"messages": messages, "max_tokens": limits.reply_tokens}
        space.replies.append(reply := client.ask(body, seconds_left()))
        # ik_llama.cpp says "stop" at the limit too.
        if reply.finish == "length" or (reply.reply_tokens or 0) >= limits.reply_tokens:
            return "truncated", f"reply {len(space.replies)} was cut off"
        message = space.act(reply.text, min(limits.test_seconds, seconds_left()))
        if space.complaint is None:
            return "solved", ""
        messages.append({"role": "assistant", "content": reply.text})
        if reply.reasoning:
            messages[-1]["reasoning_content"] = reply.reasoning
    return "wrong", cause_in(space.complaint or "")


def attempt(client: Client, task: Task, limits: Limits, sampling: Json) -> Json:
    space = Workspace(task, dict(task.files), next(iter(task.files)))
    start = time.perf_counter()
    try:
        outcome, cause = converse(client, space, limits, sampling)
    except TimeoutError:
        outcome, cause = "timed out", f"not done in {limits.attempt_seconds:g} s"
    except ServerError as error:
        outcome, cause = "error", f"{error} {error.body[:160]}".strip()
    return {
        "task": task.name,
        "outcome": outcome,
        "cause": cause,
        "turns": len(space.replies),
        "prompt_tokens": sum(reply.prompt_tokens or 0 for reply in space.replies),
        "reply_tokens": sum(reply.reply_tokens or 0 for reply in space.replies),
        "seconds": time.perf_counter() - start,
        "test_seconds": space.test_seconds,
        "decode_seconds": sum(reply.seconds - reply.first_token_seconds for reply in space.replies),
    }
