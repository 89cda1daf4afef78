"""The whole server on each device. Needs only pytest and numpy."""

import json

import pytest

from support.serving import TOKENS_WITH_TEXT, reused, serve, user, write_small_model

HISTORY = [user("A prompt of more than one chunk. " * 40)]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_small_model(tmp_path_factory.mktemp("models") / "small")


@pytest.fixture(scope="module")
def gpu(working_gpu, built, model):
    with serve(built("tokspur"), model, device="gpu") as server:
        assert not server.ask("/status")[1]["device"]["fallback"]
        yield server


@pytest.fixture(scope="module")
def cpu(built, model):
    with serve(built("tokspur"), model) as server:
        yield server


@pytest.fixture(params=["cpu", "gpu"])
def server(request):
    return request.getfixturevalue(request.param)


def test_a_retry_a_stream_and_an_append(server):
    capitals = dict.fromkeys(range(65, 91), 100)
    fields = {"max_tokens": 80, "seed": 1, "logprobs": True, "logit_bias": capitals}
    first, retry = server.chat(HISTORY, **fields), server.chat(HISTORY, **fields)
    length = first["usage"]["prompt_tokens"]
    assert reused(first) == 0
    assert length - 32 <= reused(retry) < length
    assert retry["choices"] == first["choices"]

    message = first["choices"][0]["message"]
    body = {"messages": HISTORY, "stream": True, **fields}
    with server.send("/v1/chat/completions", body) as connection:
        chunks = [json.loads(line[6:]) for line in connection.getresponse() if b"{" in line]
    deltas = [chunk["choices"][0]["delta"].get("reasoning_content", "") for chunk in chunks]
    assert "".join(deltas) == message["reasoning_content"]

    appended = [*HISTORY, message, {"role": "tool", "content": "done"}]
    assert reused(server.chat(appended, max_tokens=1)) == length + 79
    assert server.chat(HISTORY, **fields | {"seed": 2})["choices"] != first["choices"]


@pytest.mark.parametrize("kv_bits", ["16", "8"])
@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_an_edit_and_a_restart_give_a_cold_runs_bytes(
    request, built, model, tmp_path, device, kv_bits
):
    request.getfixturevalue(device)  # skips without the device

    def start(*flags):
        return serve(built("tokspur"), model, "--kv-bits", kv_bits, *flags, device=device)

    fields = {"max_tokens": 20, "seed": 1, "logprobs": True}
    messages = [*HISTORY, {"role": "assistant", "content": "Yes. " * 30}]
    first, edited = ([*messages, user(word * 30)] for word in ("One. ", "Two. "))
    with start() as server:
        cold = server.chat(edited, **fields)
    length = cold["usage"]["prompt_tokens"]
    with start("--cache-dir", tmp_path) as server:
        server.chat(first, **fields)
        warm = server.chat(edited, **fields)
        assert reused(warm) >= length - len(server.tokenize(edited[-1]["content"])) - 32
        server.process.terminate()
        server.process.wait()
    with start("--cache-dir", tmp_path) as server:
        restored = server.chat(edited, **fields)
        assert reused(restored) >= length - 32
    assert cold["choices"] == warm["choices"] == restored["choices"]


def test_ids_without_text_are_never_sampled(server):
    bias = {TOKENS_WITH_TEXT: 100, ord("A"): 50}
    reply = server.post("/v1/completions", prompt="a", max_tokens=3, logit_bias=bias)
    assert reply["choices"][0]["text"] == "AAA"


def test_the_gpu_agrees_with_the_cpu(gpu, cpu):
    def logprobs(server, prompt):
        fields = {"logit_bias": {ord("A"): 100}, "max_tokens": 70, "logprobs": 0}
        reply = server.post("/v1/completions", prompt=prompt, **fields)
        return reply["choices"][0]["logprobs"]["token_logprobs"]

    def distance(ours, theirs):
        return max(abs(a - b) for a, b in zip(ours, theirs, strict=True))

    # One rounds activations to 8 bits and the other to bfloat16, each by under 1% for each of
    # about 16 products in a row, and the logits have a deviation of 1.
    prompt = HISTORY[0]["content"]
    on_gpu = logprobs(gpu, prompt)
    assert (
        distance(on_gpu, logprobs(cpu, prompt))
        < 0.15
        < distance(on_gpu, logprobs(cpu, prompt + "x"))
    )
