"""The three chat protocols behind one face, each through its official client."""

import dataclasses
import json

import anthropic
import openai

from support.serving import PATIENCE, user

CHAT, RESPONSES, MESSAGES = "/v1/chat/completions", "/v1/responses", "/v1/messages"
PATHS = [CHAT, RESPONSES, MESSAGES]
ANSWER = "</think>\n\n"
PATH_SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
THINKING = {"type": "adaptive"}


def written_call(name, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


def anthropic_client(server, api_key="none"):
    return anthropic.Anthropic(
        base_url=server.url,
        api_key=api_key,
        max_retries=0,
        timeout=PATIENCE,
        http_client=anthropic.DefaultHttpxClient(trust_env=False),
        _strict_response_validation=True,
    )


def body_for(path, text, /, **fields):
    """One user message, with thinking on."""
    if path == RESPONSES:
        return {"model": "any", "input": text} | fields
    own = {"thinking": THINKING, "max_tokens": 32000} if path == MESSAGES else {}
    return {"model": "any", "messages": [user(text)]} | own | fields


def tool_for(path, name="read", schema=PATH_SCHEMA, **more):
    if path == MESSAGES:
        return {"name": name, "input_schema": schema} | more
    function = {"name": name, "parameters": schema} | more
    return {"type": "function"} | (function if path == RESPONSES else {"function": function})


def limit_for(path, tokens):
    return {"max_output_tokens" if path == RESPONSES else "max_tokens": tokens}


def shown_prompt(server, path, body, headers=None):
    """What scripted_server's model is given. The body must hold "script(show)"."""
    start = len(server.log)
    status, reply = server.ask(path, body | {"stream": False}, headers)
    assert status == 200, reply
    return json.loads(server.wait_for_log(r"showing (.*)\n", start)[1])


def events_of(response):
    """The data of each server-sent event as it arrives, whose name must be its type."""
    name = None
    for line in response:
        if line.startswith(b"event: "):
            name = line[7:].decode().strip()
        elif line.startswith(b"data: {"):
            data = json.loads(line[6:])
            assert name == data.get("type")
            yield data


@dataclasses.dataclass
class Seen:
    reasoning: str
    text: str
    calls: list  # the id, name and JSON arguments of each
    cut_off: bool
    prompt_tokens: int
    reply_tokens: int


def _chat(client, body, streamed):
    if streamed:
        state = openai.lib.streaming.chat.ChatCompletionStreamState()
        for chunk in client.chat.completions.create(**body, stream=True):
            state.handle_chunk(chunk)
        reply = state.current_completion_snapshot
    else:
        reply = client.chat.completions.create(**body)
    (choice,) = reply.choices
    return Seen(
        getattr(choice.message, "reasoning_content", ""),
        choice.message.content or "",
        [(c.id, c.function.name, c.function.arguments) for c in choice.message.tool_calls or []],
        choice.finish_reason == "length",
        reply.usage.prompt_tokens,
        reply.usage.completion_tokens,
    )


def whole_response(client, body, streamed):
    if not streamed:
        return client.responses.create(**body)
    with client.responses.stream(**body) as stream:
        *_, last = stream
    if last.type == "response.failed":
        raise RuntimeError(last.response.error.message)
    assert last.type == f"response.{last.response.status}"
    return last.response


def _responses(client, body, streamed):
    reply = whole_response(client, body, streamed)
    return Seen(
        "".join(item.content[0].text for item in reply.output if item.type == "reasoning"),
        reply.output_text,
        [(c.call_id, c.name, c.arguments) for c in reply.output if c.type == "function_call"],
        reply.status == "incomplete" and reply.incomplete_details.reason == "max_output_tokens",
        reply.usage.input_tokens,
        reply.usage.output_tokens,
    )


def whole_message(client, body, streamed):
    if not streamed:
        return client.messages.create(**body)
    with client.messages.stream(**body) as stream:
        return stream.get_final_message()


def _messages(client, body, streamed):
    reply = whole_message(client, body, streamed)
    return Seen(
        "".join(block.thinking for block in reply.content if block.type == "thinking"),
        "".join(block.text for block in reply.content if block.type == "text"),
        [(c.id, c.name, json.dumps(c.input)) for c in reply.content if c.type == "tool_use"],
        reply.stop_reason == "max_tokens",
        reply.usage.input_tokens + reply.usage.cache_read_input_tokens,
        reply.usage.output_tokens,
    )


def seen_by(client, path, body, streamed=False):
    """A reply as the client's own helpers add it up."""
    return {CHAT: _chat, RESPONSES: _responses, MESSAGES: _messages}[path](client, body, streamed)
