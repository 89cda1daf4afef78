"""A hybrid small enough to read agents' prompts in a moment, behind dictated replies."""

import contextlib
import dataclasses
import json

import pytest

from bench.random_model import write_random_model
from bench.shapes import Shape
from support.serving import Server
from support.text_oracle import train

TINY = Shape("qwen3_5", 64, 4, 1, 1, 64, 64, 4096, True, 1e6, 65536, 1, 1)
TAGS = ["<think>", "</think>", "<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>"]


@dataclasses.dataclass
class Turn:
    prompt: list[int]  # as the engine resolved it
    reply: list[int]
    reused: int
    response: dict | None
    log: str

    @property
    def end(self):
        return len(self.prompt) + len(self.reply)

    @property
    def message(self):
        return self.response["choices"][0]["message"]


class Steered(Server):
    def __init__(self, program, model, folder, tokenizer):
        super().__init__(program, model, folder)
        self.folder = folder
        self.tokenizer = tokenizer

    def encode(self, text):
        return self.tokenizer.encode(text).ids

    def decode(self, tokens):
        return self.tokenizer.decode(tokens, skip_special_tokens=False)

    def oddly_split(self, text):
        """Tokens for `text` that the encoder would not give."""
        tokens = self.encode(text[:1]) + self.encode(text[1:2]) + self.encode(text[2:])
        assert self.decode(tokens) == text
        return tokens

    def dictate(self, reply):
        (self.folder / "reply").unlink(missing_ok=True)
        if reply is not None:
            (self.folder / "reply").write_text(" ".join(map(str, reply)))

    def turn(self, path, body, reply, headers=None, rest=True):
        """`reply` is tokens or text, or None to read nothing. `rest` waits out the idle work."""
        reply = self.encode(reply) if isinstance(reply, str) else reply
        self.dictate(reply)
        start = len(self.log)
        with self.send(path, body, headers) as connection:
            response = connection.getresponse()
            content = response.read()
        assert response.status == 200, content
        line = self.wait_for_log(r"prompt \d+ tokens \((\d+) reused\)", start)
        if rest:
            self.wait_for_log("nothing left to do", line.end())
        prompt = [int(token) for token in (self.folder / "prompt").read_text().split()]
        parsed = None if body.get("stream") else json.loads(content)
        return Turn(prompt, reply or [], int(line[1]), parsed, self.log[start:])

    def say(self, messages, reply="Fine.\n</think>\n\nDone.", headers=None, rest=True, **fields):
        body = {"messages": messages, **fields}
        return self.turn("/v1/chat/completions", body, reply, headers, rest)

    def cache(self):
        return self.ask("/status")[1]["cache"]


@pytest.fixture(scope="session")
def steered(built, tmp_path_factory):
    """steered(template, texts) is a server whose vocabulary was trained on the texts."""
    tokenizers = {}

    @contextlib.contextmanager
    def start(template, texts):
        if texts not in tokenizers:
            tokenizers[texts] = train("qwen35", texts, TINY.vocabulary - 64, TAGS)
        folder = tmp_path_factory.mktemp("steered")
        model = folder / "model"
        write_random_model(model, TINY, "mlx")
        tokenizers[texts].save(str(model / "tokenizer.json"))
        (model / "tokenizer_config.json").write_text(json.dumps({"eos_token": "<|im_end|>"}))
        (model / "chat_template.jinja").write_text(template)
        with Steered(built("steered_server"), model, folder, tokenizers[texts]) as server:
            yield server

    return start
