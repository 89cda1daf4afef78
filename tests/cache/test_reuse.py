"""Reuse in the real executable, for both kinds of model: counted in tokens, under a memory ceiling,
and compared with cold runs."""

import random

import pytest

from support.serving import ATTENTION_ONLY, HYBRID, reused, serve, user, write_small_model

SYSTEM = {"role": "system", "content": "You follow these rules. " * 12}
GENERATION_PROMPT = "<|im_start|>assistant\n<think>\n"
CEILING = "64M"
# Six tokens of one letter, which the tokenizer would merge.
LETTERS = {"logit_bias": {ord("a"): 100}, "max_tokens": 6}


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
    first = server.chat(history, **LETTERS)
    assert reused(first) == 0
    assert len(server.tokenize(first["choices"][0]["message"]["reasoning_content"])) < 6
    second = server.chat(after_a_call(history, first), **LETTERS)
    assert reused(second) == length(first) + 5  # the last token was sampled but never read
    assert reused(server.chat(history, **LETTERS)) >= reply_start(server, first)


def test_conversations_share_their_system_text(server):
    server.chat([SYSTEM, user("Start.")], **LETTERS)
    system = server.tokenize(f"<|im_start|>system\n{SYSTEM['content']}<|im_end|>\n")
    assert reused(server.chat([SYSTEM, user("Another task.")], **LETTERS)) >= len(system)


def test_our_own_reply_is_still_known_after_a_restart(built, model, tmp_path):
    history = [SYSTEM, user("Start. " * 100)]
    with serve(built("tokspur"), model, "--cache-dir", tmp_path) as server:
        first = server.chat(history, **LETTERS | {"max_tokens": 80})
        server.process.terminate()
        server.process.wait()
    with serve(built("tokspur"), model, "--cache-dir", tmp_path) as server:
        assert reused(server.chat(after_a_call(history, first), **LETTERS)) == length(first) + 79


def test_a_full_cache_keeps_the_main_conversation_and_explains_what_it_lost(built, model):
    def fill(server, headers):
        """With other conversations, until many have been evicted."""
        goal = server.ask("/status")[1]["cache"]["evictions"] + 40
        while (cache := server.ask("/status")[1]["cache"])["evictions"] < goal:
            assert cache["bytes"] <= cache["budget_bytes"]
            body = {"messages": [user(f"{cache['evictions']} {cache['tokens']} " * 60)], **LETTERS}
            assert server.ask("/v1/chat/completions", body, headers)[0] == 200

    history = [SYSTEM, user("Start.")]
    with serve(built("tokspur"), model, "--max-memory", CEILING, "--context", "1024") as server:
        first = server.chat(history, **LETTERS)
        history = after_a_call(history, first)
        fill(server, {"x-claude-code-agent-id": "helper"})
        second = server.chat(history, **LETTERS)
        assert reused(second) == length(first) + 5

        fill(server, {})
        again = server.chat(history, **LETTERS)
        miss = server.ask("/status")[1]["cache"]["misses"][0]
        assert (miss["cause"], miss["tokens"]) == ("evicted", length(again) - reused(again))
        server.wait_for_log("tokens from message . .* on were no longer held")
        assert length(again) == length(second), "the reply is still known as ours"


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
