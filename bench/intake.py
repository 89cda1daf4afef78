"""Times all that the server does around the model for a request whose prefix it knows: HTTP,
parsing, rendering, tokenising and matching. Linux only.

    .venv/bin/python -m bench.intake FOLDER TEMPLATE    # a folder with a tokenizer.json; a .jinja

The model is one tiny recurrent layer, which reads any length of prompt quickly. Each request is
sent once, and then timed as a retry that reads the few tokens that open a reply, and writes one.
"""

import argparse
import json
import re
import shutil
import statistics
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from bench.random_model import write_random_model
from bench.shapes import Shape

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "tests"))
from support.serving import Server, reused, serve  # noqa: E402

Body = dict[str, Any]

SHAPE = Shape("qwen3_5", 64, 1, 1, 1, 64, 64, 248320, True, 1e6, 1 << 20, 1, 1)
TASK = {"role": "user", "content": "Make the tests pass."}
CODE = "".join(
    file.read_text(errors="replace")
    for file in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
)


def tool(number: int, fields: int = 2) -> Body:
    about = CODE[1500 * number :][:1500]
    properties = {f"p{n}": {"type": "string", "description": about[:60]} for n in range(fields)}
    parameters = {"type": "object", "properties": properties}
    function = {"name": f"tool{number}", "description": about, "parameters": parameters}
    return {"type": "function", "function": function}


def step(number: int) -> list[Body]:
    """Some reasoning, a call and its result."""
    text = CODE[2000 * number :][:2000]
    function = {"name": "tool0", "arguments": json.dumps({"p0": "a.py", "p1": text[:200]})}
    calls = [{"id": f"c{number}", "type": "function", "function": function}]
    return [
        {"role": "assistant", "reasoning_content": text[200:500], "tool_calls": calls},
        {"role": "tool", "tool_call_id": f"c{number}", "content": text[500:]},
    ]


def grow_history(server: Server, body: Body, tokens: int) -> Body:
    """One reply in five is the server's own, which it must recognise from then on."""
    messages = body["messages"]
    while True:
        reply = server.post("/v1/chat/completions", **body, max_tokens=8, seed=1)
        if reply["usage"]["prompt_tokens"] >= tokens:
            return body
        messages += [reply["choices"][0]["message"], {"role": "tool", "content": "ok"}]
        for _ in range(4):
            messages += step(len(messages) // 2)


def resident(server: Server, figure: str) -> int:
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.findall(rf"{figure}:\s*(\d+)", status)[0]) << 10


def measure(server: Server, name: str, body: Body, arguments: argparse.Namespace) -> None:
    payload = json.dumps(body | {"max_tokens": 1}).encode()

    def ask() -> tuple[Body, float]:
        start = time.perf_counter()
        status, reply = server.ask("/v1/chat/completions", payload)
        if "usage" not in reply:
            sys.exit(f"{name} was answered {status}: {reply}")
        return reply, 1000 * (time.perf_counter() - start)

    ask()
    written = None
    while written != (written := server.ask("/status")[1]["disk"]["written_bytes"]):
        time.sleep(4 * arguments.pause)  # within a second, it also gives its free heap back
    before = resident(server, "VmRSS")
    Path(f"/proc/{server.process.pid}/clear_refs").write_text("5")  # resets the peak
    reply, _ = ask()
    added = resident(server, "VmHWM") - before
    times = []
    for _ in range(arguments.repeats):
        time.sleep(arguments.pause)
        times.append(ask()[1])
    tokens = reply["usage"]["prompt_tokens"]
    print(
        f"| {name} | {len(payload) / 1e6:.2f} | {tokens} | {tokens - reused(reply)} "
        f"| {statistics.median(times):.1f} ({min(times):.1f}-{max(times):.1f}) "
        f"| {added / 2**20:.1f} |",
        flush=True,
    )


# What else can grow, by its usual size.
OTHERS: dict[str, tuple[int, Callable[[int], Body]]] = {
    "tools": (40, lambda count: {"messages": [TASK], "tools": list(map(tool, range(count)))}),
    "fields in a tool": (500, lambda count: {"messages": [TASK], "tools": [tool(0, count)]}),
    "short messages": (1000, lambda count: {"messages": [TASK] * count}),
    "characters in a message": (
        100_000,
        lambda count: {"messages": [{"role": "user", "content": CODE[:count]}]},
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("template", type=Path)
    parser.add_argument("--program", type=Path, default=ROOT / "build/tokspur")
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--pause", type=float, default=0.3, help="seconds between requests")
    parser.add_argument("--scale", type=float, default=1, help="of every size")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder) / "model"
        write_random_model(model, SHAPE, "mlx")
        shutil.copy(arguments.folder / "tokenizer.json", model)
        shutil.copy(arguments.template, model / "chat_template.jinja")
        with serve(arguments.program, model, "--cache-dir", folder, "--max-memory", "2G") as server:
            print("| Request | MB | Tokens | Read | Median ms | Peak MiB added |")
            print("|---|---|---|---|---|---|")
            system = {"role": "system", "content": CODE[:7000]}
            history = {"messages": [system, TASK], "tools": list(map(tool, range(12)))}
            for size in (32, 128, 320):
                grow_history(server, history, int(1024 * size * arguments.scale))
                measure(server, f"{len(history['messages'])} messages", history, arguments)
            for name, (usual, make) in OTHERS.items():
                for count in (int(usual * arguments.scale), int(10 * usual * arguments.scale)):
                    measure(server, f"{count} {name}", make(count), arguments)


if __name__ == "__main__":
    main()
