"""Each protocol's demands on a reply hold with random weights, through the real program."""

import json

import anthropic
import pytest

from support.protocols import (
    CHAT,
    MESSAGES,
    PATHS,
    RESPONSES,
    anthropic_client,
    body_for,
    limit_for,
    seen_by,
    tool_for,
)
from support.serving import TEMPLATE, serve, user, write_small_model

each_protocol = pytest.mark.parametrize("path", PATHS)
KEY = "open sesame"
BUDGET = 6
SCHEMA = {
    "type": "object",
    "properties": {"colour": {"enum": ["red", "green"]}},
    "required": ["colour"],
    "additionalProperties": False,
}
ANSWERS = [{"colour": "red"}, {"colour": "green"}]


@pytest.fixture(scope="module")
def server(built, tmp_path_factory):
    template = "{{ 'Effort: ' ~ (reasoning_effort or 'none') }}" + TEMPLATE
    model = write_small_model(tmp_path_factory.mktemp("models") / "small", template=template)
    flags = "--effort", "low", "--thinking-budget", str(BUDGET), "--api-key", KEY
    with serve(built("tokspur"), model, *flags) as server:
        yield server


@pytest.fixture(scope="module")
def reply_to(server):
    with server.client(KEY) as client, anthropic_client(server, KEY) as claude:

        def ask(path, **fields):
            body = body_for(path, "hi", **limit_for(path, 120), extra_body={"seed": 1}) | fields
            return seen_by(claude if path == MESSAGES else client, path, body)

        yield ask


def post(server, path, body):
    status, reply = server.ask(path, body, {"x-api-key": KEY})
    assert status == 200, reply
    return reply


@each_protocol
def test_a_forced_call_to_a_strict_tool(reply_to, path):
    tools = [tool_for(path, name, SCHEMA, strict=True) for name in ("paint", "dye")]
    assert reply_to(
        path, tools=tools, tool_choice={"type": "any"} if path == MESSAGES else "required"
    ).calls
    for name in ("paint", "dye"):
        named = {"type": "function", "function": {"name": name}}
        choices = {
            CHAT: [
                named,
                {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [named]}},
            ],
            RESPONSES: [
                {"type": "function", "name": name},
                {"type": "allowed_tools", "mode": "required", "tools": [tool_for(path, name)]},
            ],
            MESSAGES: [{"type": "tool", "name": name}],
        }
        for choice in choices[path]:
            calls = reply_to(path, tools=tools, tool_choice=choice).calls
            assert {called for _, called, _ in calls} == {name}
            assert all(json.loads(arguments) in ANSWERS for _, _, arguments in calls)


@each_protocol
def test_output_meets_its_schema(reply_to, path):
    format_ = {"type": "json_schema", "name": "n", "schema": SCHEMA}
    fields = {
        CHAT: {"response_format": {"type": "json_schema", "json_schema": format_}},
        RESPONSES: {"text": {"format": format_}},
        MESSAGES: {"output_config": {"format": format_}},
    }
    assert json.loads(reply_to(path, **fields[path]).text) in ANSWERS


@each_protocol
def test_strict_output_refuses_by_name_what_cannot_be_enforced(server, path):
    schema = {"type": "array", "items": {"type": "integer"}, "uniqueItems": True}

    def ask(strict):
        format_ = {"type": "json_schema", "name": "n", "schema": schema, "strict": strict}
        fields = {
            CHAT: {"response_format": {"type": "json_schema", "json_schema": format_}},
            RESPONSES: {"text": {"format": format_}},
            MESSAGES: {"output_config": {"format": format_}},
        }
        body = body_for(path, "hi", **limit_for(path, 8), **fields[path])
        return server.ask(path, body, {"x-api-key": KEY})

    status, reply = ask(True)
    assert status == 400 and "uniqueItems" in reply["error"]["message"]
    assert ask(False)[0] == (400 if path == MESSAGES else 200)


def test_json_object_output(reply_to):
    format_ = {"type": "json_object"}
    assert reply_to(CHAT, response_format=format_).text.lstrip().startswith("{")
    assert reply_to(RESPONSES, text={"format": format_}).text.lstrip().startswith("{")


@each_protocol
def test_endless_thinking_is_cut_at_the_requests_budget_or_the_servers(server, path):
    (close,) = post(server, "/tokenize", {"content": "</think>"})["tokens"]
    endless = body_for(path, "hi", logit_bias={"65": 100, str(close): -100}, **limit_for(path, 60))
    own = {"thinking": {"type": "enabled", "budget_tokens": 20}}
    for budget, fields in (BUDGET, {}), (20, own if path == MESSAGES else {"thinking_budget": 20}):
        reply = post(server, path, endless | fields)
        assert reply["timings"]["thinking_cut"]
        assert f'"{"A" * budget}"' in json.dumps(reply).replace("\\n", "")


def test_the_servers_effort_yields_to_the_requests(server):
    for fields, effort in ({}, "low"), ({"reasoning_effort": "high"}, "high"):
        prompt = post(server, "/apply-template", {"messages": [user("hi")]} | fields)["prompt"]
        assert prompt.startswith(f"Effort: {effort}")


def test_a_wrong_key_gets_anthropics_error(server):
    with (
        anthropic_client(server) as claude,
        pytest.raises(anthropic.AuthenticationError) as refusal,
    ):
        claude.messages.create(**body_for(MESSAGES, "hi"))
    assert refusal.value.body["error"]["type"] == "authentication_error"


def test_status_names_the_model_and_the_device(server):
    status = post(server, "/status", None)
    assert (status["model"]["id"], status["device"]["kind"]) == ("small", "cpu")
    assert status["device"]["description"] in server.log


def test_a_repetitive_answer_is_not_taken_for_a_loop(server):
    rows = {"logit_bias": {"65": 100}, "reasoning_effort": "none", "max_tokens": 900}
    reply = post(server, CHAT, body_for(CHAT, "hi", **rows))
    assert reply["choices"][0]["message"]["content"] == "A" * 900
