"""Replies that loop, from a scripted model."""

import json

import pytest

from support.serving import Server, user, write_small_model

ROW = "Check it again. "
ROWS = 600
WRITE = {"type": "function", "function": {"name": "write", "parameters": {}}}
CALL = '</think><tool_call>\n{"name": "write", "arguments": {"text": "'


@pytest.fixture(scope="module")
def server(built, tmp_path_factory):
    model = write_small_model(tmp_path_factory.mktemp("models") / "small")
    with Server(built("scripted_server"), model, "65536") as server:
        yield server


def reply_to(server, written, message="Go.", **fields):
    reply = server.chat([user(f"{message} {server.script(written)}")], tools=[WRITE], **fields)
    return reply["choices"][0], reply["usage"]["completion_tokens"]


@pytest.mark.parametrize("start", ["", "</think>", CALL], ids=["reasoning", "text", "call"])
def test_a_loop_ends_as_length_and_the_log_says_why(server, start):
    choice, tokens = reply_to(server, start + ROW * ROWS, max_tokens=None)
    assert choice["finish_reason"] == "length"
    assert not choice["message"].get("tool_calls")
    assert 3900 < tokens - len(server.tokenize(start)) <= 4096
    server.wait_for_log(f"reply {tokens} tokens")
    server.wait_for_log("the reply was a loop")


def test_a_limit_is_obeyed_unless_it_is_a_mere_ceiling(server):
    assert reply_to(server, "</think>" + ROW * ROWS, max_tokens=5000)[1] == 5000
    assert reply_to(server, "</think>" + ROW * ROWS, max_tokens=32000)[1] <= 4096


def test_a_repetitive_file_is_copied_whole(server):
    file = ROW * ROWS
    choice, _ = reply_to(server, CALL + file + '"}}\n</tool_call>', file, max_tokens=None)
    [call] = choice["message"]["tool_calls"]
    assert json.loads(call["function"]["arguments"]) == {"text": file}
