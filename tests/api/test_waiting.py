"""No client is left hanging, and none that has left holds the engine."""

import contextlib
import json

import pytest

from support.serving import user

CHAT = "/v1/chat/completions"
MAX_QUEUED = 32


@contextlib.contextmanager
def engine_held(server, stream=False):
    """A request that is being prefilled, and would be for an hour."""
    start = len(server.log)
    body = {"messages": [user(server.script(["pause", 3_600_000]))], "stream": stream}
    with server.send(CHAT, body) as connection:
        server.wait_for_log("pausing", start)
        yield connection


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_frees_the_engine(scripted, stream):
    start = len(scripted.log)
    with engine_held(scripted, stream):
        assert scripted.ask("/health") == (200, {"status": "ok"})
        assert scripted.tokenize("A") == [65]
    assert scripted.chat([user("secret words")])["choices"][0]["finish_reason"] == "stop"
    scripted.wait_for_log(r"cancelled\n.*prompt \d+ tokens .* end of turn", start)
    assert "secret" not in scripted.log


def test_a_silent_turn_sends_real_events(scripted):
    with engine_held(scripted, stream=True) as connection:
        events = (line for line in connection.getresponse() if line.strip())
        deltas = [json.loads(next(events)[6:])["choices"][0]["delta"] for _ in range(2)]
    assert deltas == [{"role": "assistant", "content": ""}, {}]


def test_a_full_queue_says_when_to_return_and_loses_nobody(scripted):
    body = {"messages": [user("hi")], "stream": True}
    with contextlib.ExitStack() as stack:
        with engine_held(scripted):
            *queued, refused = (
                stack.enter_context(scripted.send(CHAT, body)).getresponse()
                for _ in range(MAX_QUEUED + 1)
            )
            assert (refused.status, refused.headers["Retry-After"]) == (503, "3")
            assert "tokens" not in json.load(refused)["error"]["message"]  # reads as an overflow
        assert all(response.read().endswith(b"[DONE]\n\n") for response in queued)
