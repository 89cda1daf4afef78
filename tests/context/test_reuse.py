"""What is read again, counted in tokens, and that reuse never changes a byte."""

import random

import pytest

from support.serving import ATTENTION_ONLY, HYBRID, reused, serve, user, write_small_model

SYSTEM = {"role": "system", "content": "You follow these rules. " * 12}
GENERATION_PROMPT = "<|im_start|>assistant\n<think>\n"
# Capital letters only, each of which is one token however it is read back.
CAPITALS = {"logit_bias": dict.fromkeys(range(65, 91), 100), "max_tokens": 6}


@pytest.fixture(scope="module", params=[HYBRID, ATTENTION_ONLY], ids=["hybrid", "attention"])
def model(request, tmp_path_factory):
    return write_small_model(tmp_path_factory.mktemp("models") / "small", request.param)


@pytest.fixture
def server(built, model):
    with serve(built("tokspur"), model) as server:
        yield server


def length(reply):
    return reply["usage"]["prompt_tokens"]


def reply_start(server, reply):
    return length(reply) - len(server.tokenize(GENERATION_PROMPT))


def after_a_call(history, reply):
    return [*history, reply["choices"][0]["message"], {"role": "tool", "content": "a result"}]


def test_an_appended_reply_and_a_retry_are_not_read_again(server):
    history = [SYSTEM, user("Start.")]
    first = server.chat(history, **CAPITALS)
    assert reused(first) == 0
    second = server.chat(after_a_call(history, first), **CAPITALS)
    assert reused(second) == length(first) + 5  # the last token was sampled but never read
    assert reused(server.chat(history, **CAPITALS)) >= reply_start(server, first)


def test_a_rewritten_reply_costs_only_itself_however_many_calls_followed(server):
    history = [SYSTEM, user("Start.")]
    first = reply = server.chat(history, **CAPITALS)
    for _ in range(15):
        history = after_a_call(history, reply)
        reply = server.chat(history, **CAPITALS)
    # A new user message makes the template drop all that reasoning.
    following = server.chat([*history, user("Go on.")], **CAPITALS)
    assert reply_start(server, first) <= reused(following)


def test_a_reply_that_comes_back_as_other_tokens(server):
    history = [SYSTEM, user("Start.")]
    first = server.chat(history, logit_bias={ord("a"): 100}, max_tokens=6)
    assert len(server.tokenize(first["choices"][0]["message"]["reasoning_content"])) < 6
    assert reused(server.chat(after_a_call(history, first), **CAPITALS)) >= length(first) - 1


def test_conversations_share_their_system_text_and_outlive_side_requests(server):
    history = [SYSTEM, user("Start.")]
    first = server.chat(history, **CAPITALS)
    system = server.tokenize(f"<|im_start|>system\n{SYSTEM['content']}<|im_end|>\n")
    assert reused(server.chat([SYSTEM, user("Another task.")], **CAPITALS)) >= len(system)
    server.chat([user("Give this a title.")], **CAPITALS)
    assert reused(server.chat(after_a_call(history, first), **CAPITALS)) == length(first) + 5


def test_any_history_of_requests_gives_the_bytes_of_a_cold_run(built, model):
    rng = random.Random(2)
    fields = {"max_tokens": 5, "seed": 3, "logprobs": True, "top_logprobs": 2}
    histories = [[SYSTEM, user("Start.")]]
    total_reused = 0
    with serve(built("tokspur"), model) as warm:
        for step in range(14):
            history = rng.choice(histories[-3:])
            words = user("x" * rng.randrange(70) + str(step))
            edited = [*history[: rng.randrange(len(history))], words]
            history = rng.choice([history, [*history, words], edited])
            reply = warm.chat(history, **fields)
            with serve(built("tokspur"), model) as cold:
                assert reply["choices"] == cold.chat(history, **fields)["choices"]
            # A cold server would not know our own reply, and would tokenise it afresh.
            histories.append([*history, {"role": "assistant", "content": f"Step {step}."}])
            total_reused += reused(reply)
    assert total_reused > 1000
