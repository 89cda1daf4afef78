"""Requests that run together, through the executable."""

import contextlib
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.serving import LONG_HYBRID, PATIENCE, reused, serve, user, write_small_model

CHAT = "/v1/chat/completions"
LETTERS = {"seed": 1, "logprobs": True, "logit_bias": dict.fromkeys(range(65, 91), 100)}
ENDLESS = {"messages": [user("Go on.")], "stream": True, **LETTERS}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_small_model(tmp_path_factory.mktemp("models") / "small", LONG_HYBRID)


def agent(number):
    return {"x-claude-code-agent-id": str(number)}


def queue_once(server, running, waiting, first="sub_agent"):
    deadline = time.monotonic() + PATIENCE
    while True:
        queue = server.ask("/status")[1]["queue"]
        writing = [each for each in queue["all_running"] if each["generated_tokens"] > 0]
        if (len(writing), len(queue["waiting"])) == (running, waiting) and writing[0][
            "kind"
        ] == first:
            return queue
        assert time.monotonic() < deadline, queue
        time.sleep(0.01)


def test_a_main_request_never_waits_for_sub_agents_and_status_shows_them_all(built, model):
    with (
        serve(built("tokspur"), model, "--parallel", "3") as server,
        contextlib.ExitStack() as all_,
    ):
        alone = server.chat([user("Hello.")], max_tokens=8, **LETTERS)
        for number in range(4):
            all_.enter_context(server.send(CHAT, ENDLESS, agent(number)))
        queue_once(server, 3, 1)
        assert server.chat([user("Hello.")], max_tokens=8, **LETTERS)["choices"] == alone["choices"]

        all_.enter_context(server.send(CHAT, ENDLESS))
        queue = queue_once(server, 3, 2, "main")
        assert [each["kind"] for each in queue["all_running"]] == ["main", "sub_agent", "sub_agent"]
        assert (queue["running"]["kind"], queue["parallel"]) == ("main", 3)
        with server.send("/metrics") as connection:
            assert b"\ntokspur_turns_running 3\n" in connection.getresponse().read()


def test_parallel_1_runs_strictly_one_request_at_a_time(built, model):
    with (
        serve(built("tokspur"), model, "--parallel", "1") as server,
        server.send(CHAT, ENDLESS, agent(1)),
    ):
        queue_once(server, 1, 0)
        with server.send(CHAT, ENDLESS):
            assert queue_once(server, 1, 1)["running"]["kind"] == "sub_agent"


def test_sub_agents_that_start_together_prefill_their_system_prompt_once(built, model):
    system = {"role": "system", "content": "You follow these rules. " * 30}

    def ask(number):
        body = {"messages": [system, user(f"Task {number}.")], "max_tokens": 4}
        return reused(server.ask(CHAT, body, agent(number))[1])

    with serve(built("tokspur"), model) as server, ThreadPoolExecutor(4) as pool:
        first, *others = sorted(pool.map(ask, range(4)))
        assert first == 0 and min(others) >= len(server.tokenize(system["content"])) - 32
