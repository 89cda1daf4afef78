"""Times an agent's history from messages to tokens, ours and transformers' in turn.

.venv/bin/python bench/chat.py FOLDER TEMPLATE   # a folder with a tokenizer.json; a .jinja file
"""

import argparse
import sys
import time
from pathlib import Path
from typing import Any

from transformers import PreTrainedTokenizerFast

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "tests"))
from support.chat_probe import running_probe  # noqa: E402
from support.text_oracle import code_texts  # noqa: E402

ROUNDS = 5


def agent_request(steps: int, code: str) -> tuple[list[Any], list[Any]]:
    """Twelve tools, and for each step some reasoning, a call and its result."""
    properties = {name: {"type": "string", "description": code[:300]} for name in ("path", "text")}
    parameters = {"type": "object", "properties": properties}
    functions = [
        {"name": f"tool{i}", "description": code[:1500], "parameters": parameters}
        for i in range(12)
    ]
    messages: list[dict[str, Any]] = [
        {"role": "system", "content": code[:7000]},
        {"role": "user", "content": "Make the tests pass."},
    ]
    for step in range(steps):
        text = code[2000 * step : 2000 * (step + 1)]
        function = {"name": "tool0", "arguments": {"path": "a.py", "text": text[:200]}}
        calls = [{"id": f"c{step}", "type": "function", "function": function}]
        messages += [
            {"role": "assistant", "reasoning_content": text[200:500], "tool_calls": calls},
            {"role": "tool", "tool_call_id": f"c{step}", "content": text[500:]},
        ]
    return messages, [{"type": "function", "function": function} for function in functions]


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("template", type=Path)
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    arguments = parser.parse_args()
    template = arguments.template.read_text(encoding="utf-8")
    peer = PreTrainedTokenizerFast.from_pretrained(arguments.folder, chat_template=template)
    code = "".join(code_texts(2_000_000, seed=1))
    with running_probe(arguments.build / "chat_probe", "format", arguments.folder) as ask:
        ask(template=template)
        for steps in (50, 230, 920):
            rounds = []
            for _ in range(ROUNDS):
                code = code[1:]  # or we would know every message's tokens from the round before
                messages, tools = agent_request(steps, code)
                ours = ask(messages=messages, tools=tools, time=True)
                start = time.perf_counter()
                text = peer.apply_chat_template(
                    messages, tools, add_generation_prompt=True, tokenize=False
                )
                rendered = time.perf_counter()
                count = len(peer.encode(text, add_special_tokens=False))
                theirs = (1e3 * (time.perf_counter() - start), 1e3 * (rendered - start))
                assert count == ours["count"]
                rounds.append((ours["total_ms"], ours["tokenizing_ms"], *theirs))
            total, tokenizing, their_total, their_text = map(min, zip(*rounds, strict=True))
            print(
                f"{len(messages)} messages, {count} tokens:"
                f" text in {total - tokenizing:.1f} ms against {their_text:.1f},"
                f" tokens in {total:.1f} ms against {their_total:.0f}"
            )


if __name__ == "__main__":
    main()
