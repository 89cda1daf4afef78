"""What the official client sees of scripted replies, streamed and not."""

import json

import openai
import pytest

from support.serving import user

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # the client says so of Completions

READ = {
    "type": "function",
    "function": {"name": "read", "parameters": {"properties": {"path": {"type": "string"}}}},
}
ANSWER = "</think>\n\n"


def call(path):
    return f'<tool_call>\n{{"name": "read", "arguments": {{"path": "{path}"}}}}\n</tool_call>'


@pytest.fixture(params=["whole", "streamed"])
def reply_to(request, scripted, client):
    """The reply to a script. The client's own helper adds a stream up."""

    def ask(*steps, **fields):
        fields |= {"model": "any", "messages": [user(scripted.script(*steps))]}
        if request.param == "whole":
            return client.chat.completions.create(**fields)
        state = openai.lib.streaming.chat.ChatCompletionStreamState()
        usage = {"include_usage": True}
        for chunk in client.chat.completions.create(**fields, stream=True, stream_options=usage):
            state.handle_chunk(chunk)
        return state.current_completion_snapshot

    return ask


def test_reasoning_is_split_from_the_answer_and_counted(reply_to, scripted):
    text = "hm, so\n" + ANSWER + "it is 4"
    reply = reply_to(text)
    (choice,) = reply.choices
    assert (choice.message.reasoning_content.strip(), choice.message.content) == (
        "hm, so",
        "it is 4",
    )
    assert (choice.finish_reason, reply.model) == ("stop", "small")
    assert reply.usage.completion_tokens == len(scripted.tokenize(text)) + 1
    reasoning = scripted.tokenize("hm, so\n</think>")
    assert reply.usage.completion_tokens_details.reasoning_tokens == len(reasoning)
    assert reply.usage.total_tokens == reply.usage.prompt_tokens + reply.usage.completion_tokens


@pytest.mark.parametrize(
    "switch",
    [
        {"reasoning_effort": "none"},
        {"extra_body": {"chat_template_kwargs": {"enable_thinking": False}}},
    ],
)
def test_with_thinking_off_the_reply_is_all_answer(reply_to, switch):
    assert reply_to("at once", **switch).choices[0].message.content == "at once"


def test_parallel_calls(reply_to):
    (choice,) = reply_to(ANSWER, call("a.c"), "\n", call("b.c"), tools=[READ]).choices
    calls = choice.message.tool_calls
    assert [(c.type, c.function.name, json.loads(c.function.arguments)) for c in calls] == [
        ("function", "read", {"path": "a.c"}),
        ("function", "read", {"path": "b.c"}),
    ]
    assert calls[0].id != calls[1].id
    assert (choice.finish_reason, choice.message.content or "") == ("tool_calls", "")


def test_a_cut_off_call_never_looks_whole(reply_to, scripted):
    limit = len(scripted.tokenize(ANSWER + call("a.c"))) - 7
    (choice,) = reply_to(ANSWER + call("a.c"), tools=[READ], max_tokens=limit).choices
    assert choice.finish_reason == "length"
    with pytest.raises(json.JSONDecodeError):
        json.loads("".join(c.function.arguments for c in choice.message.tool_calls or []))


@pytest.mark.parametrize(
    ("steps", "content"),
    [
        ([ANSWER, "ok #", "#E", "ND more"], "ok "),
        ([ANSWER, "ok #", "#E"], "ok ##E"),
        (["not ##END yet\n", ANSWER, "ok"], "ok"),
    ],
)
def test_stop_strings_end_the_answer_alone(reply_to, steps, content):
    (choice,) = reply_to(*steps, stop=["unused", "##END"]).choices
    assert (choice.message.content, choice.finish_reason) == (content, "stop")


def test_characters_split_over_tokens(reply_to):
    crab = list("🦀".encode())
    (choice,) = reply_to(ANSWER, crab, 0xA6, "x", crab, max_tokens=11, logprobs=True).choices
    assert (choice.message.content, choice.finish_reason) == ("🦀\ufffdx\ufffd", "length")
    assert [entry.bytes for entry in choice.logprobs.content[3:7]] == [[byte] for byte in crab]


def test_control_tokens_are_hidden_and_each_end_token_ends(reply_to):
    reply = reply_to(ANSWER, "a<|im_start|>b<|endoftext|>c")
    assert (reply.choices[0].message.content, reply.choices[0].finish_reason) == ("ab", "stop")


def test_a_failure_is_reported_and_ends_that_request_alone(reply_to):
    with pytest.raises(openai.APIError, match="asked for a failure"):
        reply_to(ANSWER, "so far", ["fail"])
    assert reply_to(ANSWER, "fine").choices[0].message.content == "fine"


def test_the_frame_of_a_stream(scripted):
    body = {"messages": [user(scripted.script(ANSWER, "hi"))], "stream": True}
    with scripted.send("/v1/chat/completions", body) as connection:
        response = connection.getresponse()
        *events, done, nothing = response.read().decode().split("\n\n")
    assert response.headers.get_content_type() == "text/event-stream"
    assert (done, nothing) == ("data: [DONE]", "")
    chunks = [json.loads(event.removeprefix("data: ")) for event in events]
    assert len({chunk["id"] for chunk in chunks}) == 1
    assert chunks[0]["choices"][0]["delta"]["role"] == "assistant"
    reasons = [chunk["choices"][0]["finish_reason"] for chunk in chunks]
    assert reasons == [None] * (len(chunks) - 1) + ["stop"]
    assert chunks[-1]["timings"]["predicted_n"] == chunks[-1]["usage"]["completion_tokens"]


def test_completions_are_plain_text(scripted, client):
    text = "é<think>" + "1234567890" * 2
    prompt = scripted.script(text)
    (whole,) = client.completions.create(model="any", prompt=prompt, logprobs=0).choices
    assert (whole.text, whole.finish_reason) == (text[:21], "length")  # 16 tokens by default
    assert whole.logprobs.tokens[:3] == [r"bytes:\xc3", r"bytes:\xa9", "<think>"]
    assert whole.logprobs.text_offset[2:4] == [len(prompt) + 1, len(prompt) + 8]
    for form in ([prompt], scripted.tokenize(prompt), [scripted.tokenize(prompt)]):
        assert client.completions.create(model="any", prompt=form).choices[0].text == whole.text


def test_streamed_completions(scripted):
    # The client's types demand a finish reason in every chunk, which OpenAI does not send either.
    with scripted.client(strict=False) as client:
        prompt = scripted.script("one two; three")
        chunks = list(client.completions.create(model="any", prompt=prompt, stop=";", stream=True))
    assert "".join(chunk.choices[0].text for chunk in chunks) == "one two"
    assert chunks[-1].choices[0].finish_reason == "stop"
