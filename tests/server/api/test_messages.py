"""Anthropic's Messages protocol, through the official client."""

import itertools

import anthropic
import pytest

from support.protocols import (
    ANSWER,
    MESSAGES,
    body_for,
    events_of,
    shown_prompt,
    tool_for,
    whole_message,
    written_call,
)
from support.serving import user

SHOW = "script(show)"
READ = tool_for(MESSAGES)


def prompt_of(server, messages=None, **fields):
    body = body_for(MESSAGES, SHOW, **fields) | ({"messages": messages} if messages else {})
    return shown_prompt(server, MESSAGES, body)["text"]


def test_the_frame_of_a_stream(scripted):
    script = scripted.script("hm", ANSWER, "So.", written_call("read", path="a"))
    with scripted.send(MESSAGES, body_for(MESSAGES, script, tools=[READ], stream=True)) as sent:
        events = list(events_of(sent.getresponse()))
    names = ((e.get("delta", {}).get("type", e["type"]), e.get("index")) for e in events)
    start, stop = "content_block_start", "content_block_stop"
    assert [name for name, _ in itertools.groupby(names)] == [
        ("message_start", None),
        *[(name, 0) for name in (start, "thinking_delta", "signature_delta", stop)],
        *[(name, 1) for name in (start, "text_delta", stop)],
        *[(name, 2) for name in (start, "input_json_delta", stop)],
        ("message_delta", None),
        ("message_stop", None),
    ]
    assert events[0]["message"]["usage"]["input_tokens"] == events[-2]["usage"]["input_tokens"] > 0
    assert events[-2]["delta"] == {"stop_reason": "tool_use", "stop_sequence": None}


@pytest.mark.parametrize(
    ("last", "expected"),
    [("ND more", ("ok ", "stop_sequence", "##END")), ("", ("ok ##E", "end_turn", None))],
)
def test_stop_sequences(scripted, claude, streamed, last, expected):
    body = body_for(MESSAGES, scripted.script(ANSWER, "ok #", "#E", last), stop_sequences=["##END"])
    reply = whole_message(claude, body, streamed)
    assert (reply.content[0].text, reply.stop_reason, reply.stop_sequence) == expected


def test_thinking_is_off_unless_asked_for(scripted):
    for off in (None, {"type": "disabled"}):
        assert prompt_of(scripted, thinking=off).endswith("<think>\n\n</think>\n\n")
    for on in ({"type": "adaptive"}, {"type": "enabled", "budget_tokens": 1024}):
        assert prompt_of(scripted, thinking=on).endswith("<think>\n")


@pytest.mark.parametrize(("display", "shown"), [("summarized", "café?"), ("omitted", "")])
def test_thinking_comes_back_whether_shown_or_not(scripted, claude, streamed, display, shown):
    script = scripted.script("café?", ANSWER, written_call("read", path="a"))
    thinking = {"type": "adaptive", "display": display}
    reply = whole_message(
        claude, body_for(MESSAGES, script, tools=[READ], thinking=thinking), streamed
    )
    thought, call = reply.content
    assert thought.thinking == shown
    history = [
        user("hi"),
        {"role": "assistant", "content": [thought.to_dict(), call.to_dict()]},
        user([{"type": "tool_result", "tool_use_id": call.id, "content": SHOW, "is_error": True}]),
    ]
    prompt = prompt_of(scripted, history, tools=[READ])
    assert "<think>\ncafé?\n</think>" in prompt
    assert f"Error: {SHOW}" in prompt


def test_a_last_assistant_message_is_continued(scripted):
    history = [user(SHOW), {"role": "assistant", "content": "The answer is"}]
    assert prompt_of(scripted, history, thinking=None).endswith("The answer is")


def test_the_billing_line_is_dropped_from_system_text_alone(scripted):
    line = "x-anthropic-billing-header: cc_version=9.1; cch={};".format
    plain = prompt_of(scripted, system="Be exact.")
    for suffix in ("11aaa", "22bbb"):
        blocks = [{"type": "text", "text": text} for text in (line(suffix), "Be exact.")]
        assert prompt_of(scripted, system=blocks) == plain
        assert prompt_of(scripted, system=line(suffix) + "\nBe exact.") == plain
    assert line("11aaa") in prompt_of(scripted, [user(line("11aaa") + SHOW)])


def test_a_deferred_tool_appears_where_it_is_found(scripted, claude):
    search = tool_for(MESSAGES, "search")
    fetch = tool_for(MESSAGES, "fetch", description="Gets a page", defer_loading=True)
    before = prompt_of(scripted, tools=[search])
    assert prompt_of(scripted, tools=[fetch, search]) == before
    reference = {"type": "tool_reference", "tool_name": "fetch"}
    use = {"type": "tool_use", "id": "c", "name": "search", "input": {}}
    history = [
        user(SHOW),
        {"role": "assistant", "content": [use]},
        user([{"type": "tool_result", "tool_use_id": "c", "content": [reference]}]),
    ]
    after = prompt_of(scripted, history, tools=[fetch, search])
    assert after.startswith(before)
    assert "Gets a page" in after[len(before) :]
    script = scripted.script(ANSWER, written_call("fetch", path="a"))
    reply = claude.messages.create(**body_for(MESSAGES, script, tools=[fetch, search]))
    assert reply.content[0].name == "fetch"
    hosted = {"type": "tool_search_tool_regex_20251119", "name": "tool_search_tool_regex"}
    assert "Gets a page" in prompt_of(scripted, tools=[fetch, search, hosted])


def test_documents_are_read_and_what_only_anthropic_reads_is_left_out(scripted):
    content = [
        {"type": "document", "title": "Notes", "source": {"type": "text", "data": "Roses"}},
        {"type": "document", "source": {"type": "base64", "data": "JVBERi0="}},
        {"type": "search_result", "source": "a.md", "title": "A", "content": ["Violets"]},
        {"type": "text", "text": SHOW},
    ]
    foreign = [{"type": "redacted_thinking", "data": "?"}, {"type": "text", "text": "Hello"}]
    history = [user("hi"), {"role": "assistant", "content": foreign}, user(content)]
    prompt = prompt_of(scripted, history)
    assert "Notes\nRoses\n[An attachment was left out" in prompt
    assert "A\na.md\nViolets\n" in prompt
    assert "Hello" in prompt


def test_tokens_are_counted_as_they_will_be_charged(claude):
    body = body_for(MESSAGES, "hi", system="Be exact.", tools=[READ])
    charged = claude.messages.create(**body).usage.input_tokens
    del body["max_tokens"]
    assert claude.messages.count_tokens(**body).input_tokens == charged
    long = claude.messages.count_tokens(model="any", messages=[user("\1" * 3000)])
    assert long.input_tokens > 3000


def test_models_and_errors_have_anthropics_shape(scripted, claude):
    (model,) = claude.models.list(limit=1000)
    assert (model.id, model.max_input_tokens) == ("small", 2048)
    with pytest.raises(anthropic.InternalServerError) as failure:
        claude.messages.create(**body_for(MESSAGES, "script(fail)"))
    assert failure.value.body["error"]["type"] == "api_error"
    status, reply = scripted.ask(MESSAGES + "/batches", {})
    assert (status, reply["error"]["type"]) == (404, "not_found_error")


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"container": "c"}, "container"),
        ({"mcp_servers": [{"name": "m"}]}, "mcp_servers"),
        ({"messages": []}, "messages"),
        ({"messages": [{"role": "tool", "content": "x"}]}, "messages[0].role"),
        ({"tools": [{"type": "bash_20250124", "name": "bash"}]}, "tools[0].type"),
        ({"tools": [{"name": "f", "input_schema": "any"}]}, "tools[0].input_schema"),
        ({"tool_choice": {"type": "tool"}}, "tool_choice.name"),
        ({"thinking": {"type": "hard"}}, "thinking.type"),
        ({"output_config": {"effort": "heroic"}}, "output_config.effort"),
    ],
)
def test_a_refusal_names_its_field(scripted, fields, param):
    status, reply = scripted.ask(MESSAGES, body_for(MESSAGES, "hi") | fields)
    assert (status, reply["error"]["type"]) == (400, "invalid_request_error")
    assert reply["error"]["message"].startswith(param + " ")
