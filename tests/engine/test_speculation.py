"""Servers with and without speculation give the same replies. Needs only pytest and numpy."""

import subprocess

import pytest

from support.serving import serve, user, write_small_model

# Random weights repeat themselves once they have few tokens to choose from.
FEW_LETTERS = {ord(letter): 100 for letter in "abc"}
SCHEMA = {"type": "array", "items": {"enum": ["alpha", "beta"]}, "minItems": 20}
NOTE = {"type": "object", "properties": {"words": SCHEMA}, "required": ["words"]}
TOOL = {"type": "function", "function": {"name": "note", "parameters": NOTE, "strict": True}}
PLAINLY = {"chat_template_kwargs": {"enable_thinking": False}}

REQUESTS = {
    "greedy": {"temperature": 0, "logit_bias": FEW_LETTERS},
    "sampled": {"temperature": 0.3, "top_k": 0, "top_p": 0.9, "logit_bias": FEW_LETTERS},
    "penalised": {"frequency_penalty": 0.01, "repeat_penalty": 1.1, "presence_penalty": 0.5},
    "thinking cut": {"logit_bias": FEW_LETTERS, "thinking_budget": 37},
    "schema": {"response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}}},
    "call": {"tools": [TOOL], "tool_choice": "required", **PLAINLY},
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_small_model(tmp_path_factory.mktemp("models") / "small")


@pytest.fixture(scope="module", params=["cpu", "gpu"])
def device(request):
    if request.param == "gpu":
        request.getfixturevalue("working_gpu")
    return request.param


@pytest.fixture
def servers(built, model, device):
    """New ones, since a new policy tries some rounds whatever the machine's load."""
    with (
        serve(built("tokspur"), model, "--speculate", "off", device=device) as plain,
        serve(built("tokspur"), model, device=device) as speculating,
    ):
        yield plain, speculating


def outcome(reply):
    (choice,) = reply["choices"]
    for call in choice["message"].get("tool_calls") or []:
        call["id"] = "call"
    return choice, reply["usage"]


def ask_both(servers, messages, **fields):
    """The second time, the earlier reply is there to be copied."""
    plain, speculating = servers
    fields = {"max_tokens": 200, "seed": 3} | fields
    for _ in range(2):
        expected, reply = plain.chat(messages, **fields), speculating.chat(messages, **fields)
        assert outcome(reply) == outcome(expected)
        assert expected["timings"]["draft_n"] == 0
    return reply


@pytest.mark.parametrize("name", REQUESTS)
def test_replies_and_what_is_reused_after_them_are_those_of_plain_decoding(servers, name):
    messages = [user("Go on.")]
    reply = ask_both(servers, messages, **REQUESTS[name])
    assert servers[1].ask("/status")[1]["speculation"]["lookup"]["rounds"] > 0
    messages += [reply["choices"][0]["message"], {"role": "tool", "content": "done"}]
    ask_both(servers, messages, **REQUESTS[name], logprobs=True, top_logprobs=2)


def test_a_stop_string_inside_a_round_ends_the_reply_there(servers):
    messages = [user("Stop.")]
    fields = {"logit_bias": dict.fromkeys(range(97, 123), 100), **PLAINLY}
    text = ask_both(servers, messages, **fields)["choices"][0]["message"]["content"]
    reply = ask_both(servers, messages, stop=text[150:156], **fields)
    assert reply["choices"][0]["message"]["content"] == text[:150]


def test_timings_and_status_say_what_each_source_gave(servers):
    plain, speculating = servers
    timings = speculating.post(
        "/v1/completions", prompt="a", max_tokens=300, logit_bias={ord("a"): 100}
    )["timings"]
    lookup, plain_rounds = timings["speculation"]["lookup"], timings["speculation"]["plain_rounds"]
    assert timings["draft_n"] == lookup["proposed"] == lookup["accepted"] > 0
    assert timings["draft_n_accepted"] == lookup["accepted"]
    assert 1 + plain_rounds + lookup["rounds"] + lookup["accepted"] == 300
    assert timings["speculation"]["draft"] == {"rounds": 0, "proposed": 0, "accepted": 0}

    status = speculating.ask("/status")[1]["speculation"]
    assert (status["mode"], status["sources"]) == ("auto", ["lookup"])
    assert status["lookup"] == lookup
    assert status["step_ms"] > 0
    assert min(status["round_steps"].values()) >= 1
    assert plain.ask("/status")[1]["speculation"]["sources"] == []


def test_asking_for_a_draft_that_is_not_there_is_an_error(built, model):
    command = [
        built("tokspur"),
        "run",
        "--device",
        "cpu",
        "-m",
        model,
        "--speculate",
        "draft",
        "hi",
    ]
    result = subprocess.run(command, input="", capture_output=True, text=True)
    assert result.returncode == 1
    assert "no --draft is given" in result.stderr
