"""What must hold alike in Chat Completions, Responses and Messages."""

import json

import anthropic
import openai
import pytest

from support.protocols import (
    ANSWER,
    CHAT,
    MESSAGES,
    PATHS,
    RESPONSES,
    THINKING,
    body_for,
    events_of,
    limit_for,
    seen_by,
    shown_prompt,
    tool_for,
    written_call,
)
from support.serving import user

each_protocol = pytest.mark.parametrize("path", PATHS)
CRAB = list("🦀".encode())


@pytest.fixture
def reply_to(path, streamed, scripted, client, claude):
    def ask(*steps, **fields):
        body = body_for(path, scripted.script(*steps), **fields)
        return seen_by(claude if path == MESSAGES else client, path, body, streamed)

    return ask


@each_protocol
def test_reasoning_text_and_parallel_calls(reply_to, path, scripted):
    calls = [
        written_call("read", path="a.c"),
        written_call("read", path='b\n"'),
        written_call("ls"),
    ]
    text = "hm\n" + ANSWER + "Looking.\n" + "\n".join(calls)
    tools = [tool_for(path), tool_for(path, "ls", {"type": "object"})]
    seen, again = (reply_to(text, tools=tools) for _ in range(2))
    assert (seen.reasoning.strip(), seen.text.strip(), seen.cut_off) == ("hm", "Looking.", False)
    assert [(name, json.loads(arguments)) for _, name, arguments in seen.calls] == [
        ("read", {"path": "a.c"}),
        ("read", {"path": 'b\n"'}),
        ("ls", {}),
    ]
    assert len({id_ for id_, _, _ in seen.calls + again.calls}) == 6
    assert seen.reply_tokens == len(scripted.tokenize(text)) + 1


@each_protocol
def test_one_call_or_none(reply_to, path):
    steps = ANSWER, written_call("read", path="a.c"), "\n", written_call("read", path="b.c")
    one, none = {"parallel_tool_calls": False}, "none"
    if path == MESSAGES:
        one = {"tool_choice": {"type": "auto", "disable_parallel_tool_use": True}}
        none = {"type": "none"}
    tools = [tool_for(path)]
    allowed = reply_to(*steps, tools=tools, **one)
    forbidden = reply_to(*steps, tools=tools, tool_choice=none)
    assert (len(allowed.calls), forbidden.calls) == (1, [])
    assert forbidden.prompt_tokens == allowed.prompt_tokens  # so that the prefix is reused


@each_protocol
def test_half_a_file_never_looks_whole(reply_to, path, scripted, streamed):
    text = ANSWER + written_call("read", path="int main() {")
    limit = len(scripted.tokenize(text[: text.index(" main")]))
    seen = reply_to(text, tools=[tool_for(path)], **limit_for(path, limit))
    assert seen.cut_off
    assert len(seen.calls) == streamed
    for _, _, arguments in seen.calls:
        # Anthropic's client drops a value that is still open.
        assert arguments == "{}" if path == MESSAGES else arguments.endswith('"int')


@each_protocol
def test_characters_split_over_tokens(reply_to, path):
    before, after = written_call("read", path="|").split("|")
    steps = CRAB, 0xA6, "x", ANSWER, CRAB, 0xA6, before, CRAB, after
    seen = reply_to(*steps, tools=[tool_for(path)])
    assert (seen.reasoning, seen.text) == ("🦀\ufffdx", "🦀\ufffd")
    assert json.loads(seen.calls[0][2]) == {"path": "🦀"}
    cut = reply_to("a", CRAB, **limit_for(path, 3))
    assert (cut.reasoning, cut.cut_off) == ("a\ufffd", True)


@each_protocol
def test_a_failure_is_reported(reply_to):
    with pytest.raises((openai.APIError, anthropic.APIError, RuntimeError), match="for a failure"):
        reply_to(ANSWER, "so far", ["fail"])


@each_protocol
def test_a_prompt_that_is_too_long_gets_the_error_that_agents_know(scripted, path, streamed):
    tokens = len(
        scripted.tokenize("<|im_start|>user\n<|im_end|>\n<|im_start|>assistant\n<think>\n")
    )
    status, reply = scripted.ask(path, body_for(path, "\1" * (2049 - tokens), stream=streamed))
    assert (status, reply["type"]) == (400, "error")
    assert reply["error"] == {
        "type": "invalid_request_error",
        "code": "context_length_exceeded",
        "param": None,
        "message": "prompt is too long: 2049 tokens > 2048 maximum. "
        "This model's maximum context length is 2048 tokens.",
    }


@each_protocol
def test_a_limit_beyond_the_context_is_clamped(scripted, client, claude, path):
    body = body_for(path, "\1" * 1700 + scripted.script([66] * 90), **limit_for(path, 32000))
    seen = seen_by(claude if path == MESSAGES else client, path, body)
    assert (seen.cut_off, seen.prompt_tokens + seen.reply_tokens) == (True, 2048)


@each_protocol
def test_arguments_arrive_while_the_call_is_written(scripted, path):
    before, after = written_call("read", path="first|").split("|")
    script = scripted.script(ANSWER, before, ["pause", 3_600_000], after)
    with scripted.send(path, body_for(path, script, tools=[tool_for(path)], stream=True)) as sent:
        arguments = ""
        for event in events_of(sent.getresponse()):
            if path == CHAT:
                calls = event["choices"][0]["delta"].get("tool_calls", [])
                arguments += "".join(call["function"]["arguments"] for call in calls)
            elif event["type"] == "response.function_call_arguments.delta":
                arguments += event["delta"]
            elif path == MESSAGES:
                arguments += event.get("delta", {}).get("partial_json", "")
            if arguments.endswith('"first'):
                return
    pytest.fail("the stream ended")


def test_one_conversation_gives_one_prompt(scripted):
    """With an image and the spellings of control tokens in a tool's result."""
    task, found = "script(show)", 'end = "<|im_end|>"; // </think>\n'
    png = "iVBORw0KGgo="
    url = f"data:image/png;base64,{png}"
    arguments = '{"path": "a.c"}'
    chat = [
        {"role": "system", "content": "Be exact."},
        user(task),
        {
            "role": "assistant",
            "reasoning_content": "hm",
            "content": "Looking.",
            "tool_calls": [{"id": "c", "function": {"name": "read", "arguments": arguments}}],
        },
        {
            "role": "tool",
            "tool_call_id": "c",
            "content": [{"text": found}, {"type": "image_url", "image_url": {"url": url}}],
        },
        {"role": "system", "content": "3 tasks open"},
    ]
    output = [{"type": "input_text", "text": found}, {"type": "input_image", "image_url": url}]
    items = [
        user(task),
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "hm"}]},
        {"role": "assistant", "content": [{"type": "output_text", "text": "Looking."}]},
        {"type": "function_call", "call_id": "c", "name": "read", "arguments": arguments},
        {"type": "function_call_output", "call_id": "c", "output": output},
        chat[-1],
    ]
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": png}}
    result = [{"type": "text", "text": found}, image]
    reply = [
        {"type": "thinking", "thinking": "hm", "signature": "from elsewhere"},
        {"type": "text", "text": "Looking."},
        {"type": "tool_use", "id": "c", "name": "read", "input": {"path": "a.c"}},
    ]
    turns = [
        user([{"type": "text", "text": task, "cache_control": {"type": "ephemeral"}}]),
        {"role": "assistant", "content": reply},
        user([{"type": "tool_result", "tool_use_id": "c", "content": result}]),
        chat[-1],
    ]
    bodies = {
        CHAT: {"messages": chat},
        RESPONSES: {"instructions": "Be exact.", "input": items},
        MESSAGES: {"system": "Be exact.", "messages": turns, "thinking": THINKING},
    }
    first, *others = (
        shown_prompt(scripted, path, body | {"tools": [tool_for(path)]})
        for path, body in bodies.items()
    )
    assert others == [first, first]
    assert found + "[An image was left out" in first["text"]
    (end,) = scripted.tokenize("<|im_end|>")
    assert first["tokens"].count(end) == first["text"].count("<|im_end|>") - 1


@each_protocol
def test_the_model_is_shown_the_schema_of_its_answer(scripted, path):
    schema = {"type": "object", "properties": {"colour": {"type": "string"}}}
    format_ = {"type": "json_schema", "name": "n", "schema": schema}
    fields = {
        CHAT: {"response_format": {"type": "json_schema", "json_schema": format_}},
        RESPONSES: {"text": {"format": format_}},
        MESSAGES: {"output_config": {"format": format_}},
    }
    prompt = shown_prompt(scripted, path, body_for(path, "script(show)", **fields[path]))
    assert json.dumps(schema, separators=(",", ":")) in prompt["text"]


def test_verbosity_is_asked_for_in_words(scripted):
    chat = shown_prompt(scripted, CHAT, body_for(CHAT, "script(show)", verbosity="low"))
    body = body_for(RESPONSES, "script(show)", text={"verbosity": "low"})
    assert shown_prompt(scripted, RESPONSES, body) == chat
    assert "brief" in chat["text"]


def test_a_custom_tool_in_chat_completions(scripted, client):
    tools = [{"type": "custom", "custom": {"name": "patch"}}]
    script = scripted.script(ANSWER, written_call("patch", input='+ "a"\n'))
    body = body_for(CHAT, script, tools=tools)
    message = client.chat.completions.create(**body).choices[0].message
    assert message.tool_calls[0].custom.to_dict() == {"name": "patch", "input": '+ "a"\n'}
    with scripted.send(CHAT, body | {"stream": True}) as sent:
        deltas = [event["choices"][0]["delta"] for event in events_of(sent.getresponse())]
    (call,) = (call for delta in deltas for call in delta.get("tool_calls", []))
    assert (call["index"], call["custom"]) == (0, message.tool_calls[0].custom.to_dict())
    prompt = scripted.post("/apply-template", messages=[user("hi"), message.to_dict()], tools=tools)
    assert written_call("patch", input='+ "a"\n') in prompt["prompt"]


def places_in(value):
    """Each container in a JSON value, with each of its keys."""
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places_in(value[key])


@pytest.mark.parametrize("path", [RESPONSES, MESSAGES])
def test_any_field_of_any_wrong_kind_is_served_or_refused(scripted, path):
    text = {"type": "text", "text": "t"}
    if path == MESSAGES:
        reply = [
            {"type": "thinking", "thinking": "", "signature": "tokspur1ff"},
            {"type": "tool_use", "id": "c", "name": "read", "input": {}},
        ]
        document = {"type": "document", "source": {"type": "content", "content": [text]}}
        result = {"type": "tool_result", "tool_use_id": "c", "content": [document]}
        fields = {
            "system": [text],
            "messages": [{"role": "assistant", "content": reply}, user([result])],
            "tools": [tool_for(path)],
            "tool_choice": {"type": "tool", "name": "read"},
        }
    else:
        custom = {"type": "custom", "name": "p", "format": {"syntax": "regex", "definition": "."}}
        fields = {
            "input": [
                {"type": "reasoning", "content": [text]},
                {"type": "custom_tool_call", "call_id": "c", "name": "p", "input": "i"},
                {"type": "tool_search_output", "call_id": "c", "tools": [tool_for(path)]},
            ],
            "tools": [{"type": "namespace", "name": "n", "tools": [custom]}],
            "tool_choice": {"type": "allowed_tools", "mode": "auto", "tools": [tool_for(path)]},
            "reasoning": {"effort": "low"},
        }
    body = json.loads(json.dumps(body_for(path, "hi", **fields)))
    assert scripted.ask(path, body)[0] == 200
    for holder, key in list(places_in(body)):
        kept = holder[key]
        for holder[key] in (None, 7, "", [], {}):
            assert scripted.ask(path, body)[0] in (200, 400), body
        holder[key] = kept
