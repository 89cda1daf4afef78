"""What lookup yields on replayed text: a git history, written out as an agent's tool calls. No
model runs. Needs only the standard library.

    ninja -C build lookup_bench && python3 -m bench.lookup_replay FOLDER   # with a tokenizer.json

Each commit is a conversation that reads the source files which it changes, with line numbers. The
reply then edits each hunk, or writes each changed file whole, or writes each new file.
"""

import argparse
import difflib
import json
import subprocess
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

Call = tuple[str, dict[str, str]]

TOOLS = {"read": ["path"], "edit": ["path", "old_text", "new_text"], "write": ["path", "content"]}
SOURCES = ["*.cpp", "*.h", "*.py"]
CONTEXT_LINES = 2
LONG_PROMPT_TOKENS = 256 << 10


def git(*words: str) -> str:
    return subprocess.check_output(["git", *words], text=True)


def spelt(call: Call, xml: bool) -> str:
    name, arguments = call
    body = json.dumps({"name": name, "arguments": arguments}, ensure_ascii=False)
    if xml:
        values = (f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in arguments.items())
        body = f"<function={name}>\n{''.join(values)}</function>"
    return f"<tool_call>\n{body}\n</tool_call>"


def edits(path: str, old: str, new: str) -> Iterator[Call]:
    before, after = old.splitlines(), new.splitlines()
    for hunk in difflib.SequenceMatcher(None, before, after).get_grouped_opcodes(CONTEXT_LINES):
        old_text = "\n".join(before[hunk[0][1] : hunk[-1][2]])
        new_text = "\n".join(after[hunk[0][3] : hunk[-1][4]])
        yield "edit", {"path": path, "old_text": old_text, "new_text": new_text}


def conversation(commit: str) -> tuple[dict[str, str], dict[str, list[Call]]]:
    """The files that it reads, and the calls of each kind of reply."""
    reads = {}
    replies: dict[str, list[Call]] = defaultdict(list)
    for line in git("diff", "--name-status", f"{commit}^", commit, "--", *SOURCES).splitlines():
        status, path = line.split("\t")[:2]
        if status not in {"A", "M"}:
            continue
        new = git("show", f"{commit}:{path}")
        write = ("write", {"path": path, "content": new})
        replies["New files" if status == "A" else "Changed files, written whole"].append(write)
        if status == "M":
            reads[path] = git("show", f"{commit}^:{path}")
            replies["Edits"] += edits(path, reads[path], new)
    return reads, replies


def turn(reads: dict[str, str], calls: list[Call], xml: bool) -> str:
    prompt = ""
    for path, text in reads.items():
        lines = "\n".join(f"{number}\t{line}" for number, line in enumerate(text.splitlines(), 1))
        prompt += f"{spelt(('read', {'path': path}), xml)}\n<tool_response>\n{lines}\n"
        prompt += "</tool_response>\n"
    schemas = {
        name: {"properties": {key: {"type": "string"} for key in keys}, "required": keys}
        for name, keys in TOOLS.items()
    }
    tools = [{"name": name, "parameters": json.dumps(schema)} for name, schema in schemas.items()]
    reply = "\n".join(spelt(call, xml) for call in calls)
    return json.dumps({"xml": xml, "tools": tools, "prompt": prompt, "reply": reply}) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--revision", default="HEAD", help="the last commit")
    parser.add_argument("--commits", default="60")
    parser.add_argument("--build", type=Path, default=Path(__file__).parent.parent / "build")
    options = parser.parse_args()

    def replay(turns: list[str]) -> list[float]:
        command = [options.build / "lookup_bench", options.folder]
        lines = subprocess.check_output(command, input="".join(turns), text=True).splitlines()
        return [sum(map(float, column)) for column in zip(*map(str.split, lines), strict=True)]

    choice = ["--min-parents=1", "--no-merges", "-n", options.commits, options.revision]
    talks = [conversation(commit) for commit in git("rev-list", *choice, "--", *SOURCES).split()]
    print("| Reply | Dialect | Tokens | Guessed | Tokens a round of 8 rows | Of 64 rows |")
    for kind in sorted({kind for _, replies in talks for kind in replies}):
        for xml in (True, False):
            turns = [turn(reads, replies[kind], xml) for reads, replies in talks if kind in replies]
            *_, tokens, _, narrow, wide = replay(turns)
            print(
                f"| {kind} | {'XML' if xml else 'JSON'} | {tokens:,.0f} | {1 - wide / tokens:.0%} "
                f"| {tokens / narrow:.1f} | {tokens / wide:.1f} |"
            )

    calls = [call for _, replies in talks for call in replies["Edits"]][:40]
    paths = git("ls-tree", "-r", "--name-only", options.revision).split("\n")
    texts = {p: git("show", f"{options.revision}:{p}") for p in paths if p.endswith(".cpp")}
    for tokens in (LONG_PROMPT_TOKENS // 16, LONG_PROMPT_TOKENS):
        reads = {"all": "".join(texts.values())[: 5 * tokens // 2]}
        prompt, indexing, reply, looking, *_ = replay([turn(reads, calls, xml=True)])
        print(
            f"A prompt of {prompt:,.0f} tokens is indexed in {1e3 * indexing:.1f} ms, "
            f"and a token of the reply then takes {1e6 * looking / reply:.1f} us"
        )


if __name__ == "__main__":
    main()
