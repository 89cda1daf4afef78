"""Requests that real agents sent, under a real model's template."""

import json

import pytest

from support.protocols import CHAT, MESSAGES, PATHS, RESPONSES, body_for, shown_prompt
from support.serving import Server, write_small_model

ENDINGS = {CHAT: b"data: [DONE]", RESPONSES: b"response.completed", MESSAGES: b"message_stop"}


@pytest.fixture(scope="module")
def server(built, shared_data, tmp_path_factory):
    template = (shared_data / "templates" / "Qwen3.8-27B.jinja").read_text()
    model = write_small_model(tmp_path_factory.mktemp("models") / "small", template=template)
    with Server(built("scripted_server"), model, "1000000") as server:
        yield server


@pytest.fixture(scope="module")
def recordings(shared_data):
    found = {}
    for file in sorted(shared_data.glob("requests/*/*.json")):
        recording = json.loads(file.read_text())
        headers = recording["headers"].items()
        recording["headers"] = {k: v for k, v in headers if k.lower() != "content-length"}
        found[f"{file.parent.name}/{file.stem}"] = recording
    return found


def shown(server, recording):
    """The script goes at the end of the first system text that is not the billing line."""
    body = json.loads(json.dumps(recording["body"]))
    if "instructions" in body:
        body["instructions"] += "script(show)"
    elif "system" in body:
        body["system"][-1]["text"] += "script(show)"
    elif "input" in body:
        body["input"][0]["content"][0]["text"] += "script(show)"
    else:
        body["messages"][0]["content"] += "script(show)"
    return shown_prompt(server, recording["path"], body, recording["headers"])


def test_every_recording_is_served(server, recordings):
    assert len(recordings) > 100
    for name, recording in recordings.items():
        path, body = recording["path"], recording["body"] or None
        with server.send(path, body, recording["headers"]) as connection:
            response = connection.getresponse()
            reply = response.read()
        # Claude Code's probe needs no answer.
        assert response.status == (404 if path == "/api/hello" else 200), (name, reply)
        if body and body.get("stream"):
            assert ENDINGS[path.split("?")[0]] in reply, name


@pytest.mark.parametrize(
    ("client", "files"),
    [
        ("claude-code", range(1, 7)),
        ("claude-code", range(19, 26)),  # with a search for tools
        ("codex", range(1, 7)),
        ("codex", range(9, 15)),  # with a free-form tool
        ("codex-0.106", range(1, 7)),
        ("opencode", range(2, 7)),
        ("pi", range(1, 7)),
    ],
)
def test_each_prompt_extends_the_last(server, recordings, client, files):
    last = ""
    for file in files:
        text = shown(server, recordings[f"{client}/{file:02}"])["text"]
        assert text.startswith(last), file
        last = text[: text.rindex("<|im_start|>")]


def test_who_is_asking(server, recordings):
    expected = {
        "claude-code/11": "side",
        "claude-code/12": "main",
        "claude-code/32": "sub_agent",
        "claude-code/33": "sub_agent",
        "claude-code/40": "side",
        "claude-code/43": "compaction",
        "codex/15": "main",
        "codex/16": "side",
        "codex/23": "compaction",
        "codex-0.106/01": "main",
        "opencode/01": "side",
        "opencode/02": "main",
        "pi/01": "main",
    }
    seen = {name: shown(server, recordings[name]) for name in expected}
    assert {name: prompt["kind"] for name, prompt in seen.items()} == expected
    keys = {name: prompt["conversation"] for name, prompt in seen.items()}
    assert [name for name, key in keys.items() if not key] == ["pi/01"]
    assert keys["claude-code/11"] == keys["claude-code/12"]
    assert keys["claude-code/32"] != keys["claude-code/33"]


@pytest.mark.parametrize("path", PATHS)
def test_every_effort_maps_to_one_that_the_model_has(server, path):
    def prompt(effort):
        fields = {
            CHAT: {"reasoning_effort": effort},
            RESPONSES: {"reasoning": {"effort": effort}},
            MESSAGES: {"output_config": {"effort": effort}},
        }
        return shown_prompt(server, path, body_for(path, "script(show)", **fields[path]))["text"]

    low, medium, xhigh = map(prompt, ["low", "medium", "xhigh"])
    assert len({low, medium, xhigh}) == 3
    assert list(map(prompt, ["minimal", None, "high", "max"])) == [low, medium, xhigh, xhigh]
