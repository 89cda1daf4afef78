"""Whatever a history holds is served, and its text reaches the prompt.

The blocks, items and messages are made at random from the official clients' own types.
"""

import base64
import collections.abc
import json
import random
import types
import typing

import pytest
import typing_extensions
from anthropic.types.beta import BetaContentBlockParam
from openai.types.beta import BetaResponseInputItemParam
from openai.types.chat import ChatCompletionMessageParam

from support.protocols import CHAT, MESSAGES, PATHS, RESPONSES, THINKING, shown_prompt
from support.serving import TEMPLATE, Server, user, write_small_model

SHOW = "script(show)"
AWKWARD = [
    " ",
    "\n",
    "\t",
    '"',
    "\\",
    "é",
    "🦀",
    "</think>",
    "<|im_end|>",
    "{{ x }}",
    "<tool_call>",
]
# The members that hold words for the model. The others are ids, addresses and payloads.
WORDS = {
    *("text", "content", "output", "thinking", "refusal", "title", "context", "filename"),
    *("arguments", "input", "command", "commands", "code", "diff", "path", "query", "queries"),
    *("stdout", "stderr", "logs", "snippet", "reason", "current_time", "description"),
}
# What comments on a text, and what is only sent to an image model.
ASIDES = {"citations", "annotations", "logprobs", "trigger", "from", "to", "caller"}
# These change the tools or need a store, and have tests of their own.
TESTED_APART = {
    *("tool_addition", "tool_removal", "additional_tools", "tool_search_output"),
    *("configuration_update", "item_reference", "compaction_trigger"),
}


@pytest.fixture(scope="module")
def server(built, tmp_path_factory):
    keeps_reasoning = TEMPLATE.replace(" and loop.index0 > found.user", "")
    model = write_small_model(tmp_path_factory.mktemp("models") / "m", template=keeps_reasoning)
    with Server(built("scripted_server"), model, "1000000") as server:
        yield server


def prompt_of(server, path, history):
    body = {"input" if path == RESPONSES else "messages": [user(SHOW), *history, user("Go on")]}
    return shown_prompt(server, path, body | {"thinking": THINKING})["text"]


def options_of(union):
    """Without the classes of responses, which repeat those of requests."""
    if typing.get_origin(union) is typing.Annotated:
        return options_of(typing.get_args(union)[0])
    if typing.get_origin(union) in (typing.Union, types.UnionType):
        return [inner for option in typing.get_args(union) for inner in options_of(option)]
    if typing_extensions.is_typeddict(union):
        kind = str(typing_extensions.get_type_hints(union).get("type"))
        return [] if any(f"'{name}'" in kind for name in TESTED_APART) else [union]
    return [] if union is types.NoneType or hasattr(union, "model_fields") else [union]


class Maker:
    """Values of a type, with every member given. `words` gathers what the model must be shown."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.words = []

    def text(self, key):
        text = f"w{self.rng.getrandbits(40)}{''.join(self.rng.choices(AWKWARD, k=3))}z"
        if key in WORDS:
            self.words.append(text)
        return text

    def make(self, kind, key=""):
        options = options_of(kind)
        if not options:
            return None
        kind = self.rng.choice(options)
        origin, inner = typing.get_origin(kind), typing.get_args(kind)
        if typing_extensions.is_typeddict(kind):
            hints = typing_extensions.get_type_hints(kind)
            # A summary is read only in the absence of what it summarises.
            unsent = ASIDES | {
                self.rng.choice(["summary", "content"]) if "summary" in hints else ""
            }
            return {name: self.make(hints[name], name) for name in hints if name not in unsent}
        if origin in (typing.Literal, typing_extensions.Literal):
            return self.rng.choice(inner)
        if origin is dict or kind is object:
            return {"key": self.text(key)}
        if origin in (list, collections.abc.Iterable) or "Sequence" in str(origin):
            return [self.make(inner[0], key) for _ in range(2)] if options_of(inner[0]) else []
        return self.text(key) if kind is str else {int: 1, float: 0.5, bool: True}.get(kind)


def as_history(path, value):
    if path != MESSAGES:
        return [value]
    from_user = value["type"] in ("tool_result", "image", "document", "search_result")
    return [{"role": "user" if from_user else "assistant", "content": [value]}]


@pytest.mark.parametrize(
    ("path", "union", "least"),
    [
        (CHAT, ChatCompletionMessageParam, 6),
        (RESPONSES, BetaResponseInputItemParam, 35),
        (MESSAGES, BetaContentBlockParam, 20),
    ],
    ids=["chat", "responses", "messages"],
)
def test_whatever_a_message_holds_reaches_the_prompt(server, path, union, least):
    kinds = options_of(union)
    assert len(kinds) >= least
    for seed in range(8):
        maker = Maker(seed)
        values = [maker.make(kind) for kind in maker.rng.sample(kinds, len(kinds))]
        history = [message for value in values for message in as_history(path, value)]
        prompt = prompt_of(server, path, history)
        assert len(maker.words) >= least // 2
        for text in maker.words:
            quoted = json.dumps(text, ensure_ascii=False)
            holders = [value for value in values if text.split()[0][:10] in str(value)]
            assert text in prompt or quoted in prompt, (seed, text, holders)


@pytest.mark.parametrize("path", PATHS)
def test_a_kind_of_part_that_is_yet_to_be_invented(server, path):
    part = {"type": "smell", "notes": ["of\nroses"], "strength": 3, "sample": "QUJD" * 500}
    prompt = prompt_of(server, path, [user([part])])
    assert "[smell]\nnotes: of\nroses\nstrength: 3\nsample: [An attachment was left out" in prompt


def test_a_result_that_is_an_object_is_shown_as_json(server):
    result = {"role": "tool", "tool_call_id": "c", "content": {"id": 7, "rows": ["a"]}}
    assert '{"id":7,"rows":["a"]}' in prompt_of(server, CHAT, [result])


def test_an_agent_message_is_a_user_message(server):
    parts = [
        {"type": "input_text", "text": "Task:\n"},
        {"type": "encrypted_content", "encrypted_content": "Count the files"},
    ]
    item = {"type": "agent_message", "author": "/root", "recipient": "/root/a", "content": parts}
    plain = prompt_of(server, RESPONSES, [user("Task:\nCount the files")])
    assert prompt_of(server, RESPONSES, [item]) == plain
    parts[1]["encrypted_content"] = "gAAAAABpQ3Zk"
    assert "Task:\n[Text was left out" in prompt_of(server, RESPONSES, [item])


@pytest.mark.parametrize("repeats", [1, 2, 3, 400])
def test_a_text_file_is_read_and_any_other_is_named(server, repeats):
    text = "é?>\n" * repeats
    digits = base64.b64encode(text.encode()).decode()
    for media_type, expected in ("text/plain", text), ("application/pdf", "[An attachment was"):
        file = {"filename": "notes", "file_data": f"data:{media_type};base64,{digits}"}
        source = {"type": "base64", "media_type": media_type, "data": digits}
        parts = {
            CHAT: {"type": "file", "file": file},
            RESPONSES: {"type": "input_file"} | file,
            MESSAGES: {"type": "document", "title": "notes", "source": source},
        }
        for path, part in parts.items():
            assert "notes\n" + expected in prompt_of(server, path, [user([part])])


def test_base64_that_is_no_attachment_reaches_the_prompt_whole(server):
    """In text, in a call's arguments and as a key, with the escapes that JSON allows."""
    rng = random.Random(1)
    first, second, key = (base64.encodebytes(rng.randbytes(900)).decode() for _ in range(3))
    arguments = {key: [{"source": {"type": "base64", "data": second}}, None, 1.5], "short": "a"}
    call = {"function": {"name": "f", "arguments": arguments}}
    body = json.dumps({"messages": [user(first), {"role": "assistant", "tool_calls": [call]}]})
    for spelled in body, body.replace("/", "\\/").replace("+", "\\u002B"):
        prompt = server.ask("/apply-template", spelled.encode())[1]["prompt"]
        assert first in prompt
        assert json.dumps(arguments) in prompt


BLOCKS = [{"type": "thinking", "thinking": part, "signature": "s"} for part in ("h", "m")]
DETAILS = [{"type": "reasoning.text", "text": part} for part in ("h", "m")]
ENCRYPTED = {"type": "reasoning.encrypted", "data": "?"}
SAID = {"type": "text", "text": "So."}
REASONING = [
    *({name: "hm"} for name in ("reasoning_content", "reasoning", "reasoning_text", "thinking")),
    {"reasoning_content": "", "reasoning": "hm"},
    {"thinking_blocks": [*BLOCKS, {"type": "redacted_thinking", "data": "?"}]},
    {"thinking_blocks": [{"type": "thinking", "thinking": "", "signature": "tokspur1686d"}]},
    {"thinking_blocks": BLOCKS, "reasoning_content": "hm"},
    {"reasoning_details": [ENCRYPTED, {"type": "reasoning.summary", "summary": "brief"}, *DETAILS]},
    {"reasoning_details": [{"type": "reasoning.summary", "summary": "hm"}, ENCRYPTED]},
    {"reasoning_details": DETAILS, "reasoning": "hm"},
    {
        "reasoning_items": [
            {"type": "reasoning", "summary": [{"type": "summary_text", "text": "hm"}]}
        ]
    },
    {"provider_specific_fields": {"reasoning_content": "hm"}},
    {"content": [*BLOCKS, SAID]},
    {"content": [*BLOCKS, SAID], "reasoning_content": "hm"},
    {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "hm"}]}, SAID]},
    {"content": [{"type": "reasoning", "text": "hm"}, SAID]},
]


@pytest.mark.parametrize("path", PATHS)
def test_every_spelling_of_past_reasoning(server, path):
    for fields in REASONING:
        prompt = prompt_of(server, path, [{"role": "assistant", "content": "So."} | fields])
        assert "assistant\n<think>\nhm\n</think>\n\nSo.<|im_end|>" in prompt, fields
