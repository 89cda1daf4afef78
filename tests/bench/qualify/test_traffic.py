"""`serve --record`, the reading of its files, and our traces."""

import json
import stat
import subprocess

import pytest

from bench.qualify import QualifyError
from bench.qualify.chat_form import chat_form
from bench.qualify.traces import own_traces
from bench.qualify.traffic import KINDS, read_trace
from support.serving import PATIENCE, serve, user, write_small_model

KEY = "the-servers-own-key"
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
ARGUMENTS = '{"path": "a"}'
START = '{"format":"tokspur traffic","version":1}\n'
REQUEST = '{"request":1,"at":1,"path":"/v1/completions","body":{"prompt":"a"}}\n'

# One conversation in each protocol.
CHAT = {
    "messages": [
        {"role": "system", "content": "Be brief."},
        user("Look"),
        {
            "role": "assistant",
            "content": "Yes",
            "tool_calls": [
                {"id": "c", "type": "function", "function": {"name": "f", "arguments": ARGUMENTS}}
            ],
        },
        {"role": "tool", "tool_call_id": "c", "content": "héllo\n"},
    ],
    "tools": [
        {"type": "function", "function": {"name": "f", "description": "d", "parameters": SCHEMA}}
    ],
}
MESSAGES = {
    "system": [{"type": "text", "text": "Be brief."}],
    "messages": [
        user("Look"),
        {
            "role": "assistant",
            "content": [
                {"type": "text", "text": "Yes"},
                {"type": "tool_use", "id": "c", "name": "f", "input": {"path": "a"}},
            ],
        },
        user([{"type": "tool_result", "tool_use_id": "c", "content": "héllo\n"}]),
    ],
    "tools": [{"name": "f", "description": "d", "input_schema": SCHEMA}],
}
RESPONSES = {
    "instructions": "Be brief.",
    "input": [
        user([{"type": "input_text", "text": "Look"}]),
        {"role": "assistant", "content": "Yes"},
        {"type": "function_call", "call_id": "c", "name": "f", "arguments": ARGUMENTS},
        {"type": "function_call_output", "call_id": "c", "output": "héllo\n"},
    ],
    "tools": [
        {"type": "function", "name": "f", "description": "d", "parameters": SCHEMA},
        {"type": "mcp", "server_label": "m", "authorization": "secret"},
    ],
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_small_model(tmp_path_factory.mktemp("models") / "small")


def refusal(program, model, record):
    command = [program, "serve", "--model", model, "--port", "0", "--record", record]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 1
    return done.stderr


def test_a_record_has_every_protocol_and_restart_and_no_keys(built, model, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    record = tmp_path / "my traffic.jsonl"
    flags = "--record", "~/my traffic.jsonl", "--api-key", KEY
    limit = {"max_tokens": 1, "max_output_tokens": 1}
    headers = {"Authorization": f"Bearer {KEY}", "Cookie": "secret", "x-session-id": "s"}
    title = {"x-codex-turn-metadata": '{"thread_source": "thread_title", "remote": "secret"}'}
    with serve(built("tokspur"), model, *flags) as server:
        assert stat.S_IMODE(record.stat().st_mode) == 0o600
        for path, body, status in (
            ("/v1/chat/completions", CHAT | limit | {"api_key": "secret"}, 200),
            ("/v1/messages?beta=true", json.dumps(MESSAGES | limit, indent=1).encode(), 200),
            ("/v1/chat/completions", b"{", 400),
            ("/tokenize", {"content": "a"}, 200),
        ):
            assert server.ask(path, body, headers)[0] == status
        aside = {"prompt": f"KEY={KEY}"} | limit
        assert server.ask("/v1/completions", aside, headers | title)[0] == 200
        assert server.ask("/v1/completions", aside)[0] == 401
        assert "another server" in refusal(built("tokspur"), model, record)
    with record.open("a") as file:
        file.write('{"request":4,"at":')
    record.chmod(0o644)
    with serve(built("tokspur"), model, *flags) as server:
        assert server.ask("/v1/responses", RESPONSES | limit, headers)[0] == 200

    assert stat.S_IMODE(record.stat().st_mode) == 0o600
    assert KEY not in record.read_text()
    assert "secret" not in record.read_text()
    requests = read_trace(record).requests
    assert [each.body for each in requests] == [CHAT, CHAT, {"prompt": "KEY=" + "*" * 19}, CHAT]
    assert [each.kind for each in requests] == ["cold", "retry", "side", "restart"]
    assert requests[0].headers == {"x-session-id": "s"}


def test_the_server_leaves_other_files_alone(built, model, tmp_path):
    notes = tmp_path / "notes.txt"
    notes.write_text("mine")
    assert "not a record of traffic" in refusal(built("tokspur"), model, notes)
    assert notes.read_text() == "mine"
    assert "No such file" in refusal(built("tokspur"), model, tmp_path / "absent" / "file")


def test_a_file_that_an_editor_saved_is_read(tmp_path):
    (path := tmp_path / "saved").write_text(f"\n{START}\n{REQUEST}", "utf-8-sig", newline="\r\n")
    assert [each.body for each in read_trace(path).requests] == [{"prompt": "a"}]


@pytest.mark.parametrize(
    ("text", "cause"),
    [(REQUEST, "not a record"), (START, "no requests"), (START.replace("1", "2"), "version 2")],
)
def test_a_faulty_file_is_refused_by_its_cause(tmp_path, text, cause):
    (path := tmp_path / "faulty").write_text(text)
    with pytest.raises(QualifyError, match=cause):
        read_trace(path)


@pytest.mark.parametrize("size", [1, 2, 16])
def test_our_traces_are_what_they_were_written_to_be(size):
    one, two = (", ".join(each.kind for each in trace.requests) for trace in own_traces(size))
    assert one == (
        "cold, append, side, return, append, late edit, append, branch, return, late edit, "
        "early edit, retry, restart"
    )
    assert two == (
        "cold, append, new conversation, append, return, append, branch, side, return, "
        "early edit, late edit, branch"
    )
    assert {*one.split(", "), *two.split(", ")} == set(KINDS)


def test_real_agents_requests_can_be_replayed(built, shared_data, tmp_path):
    template = (shared_data / "templates" / "Qwen3.8-27B.jinja").read_text()
    with serve(
        built("tokspur"), write_small_model(tmp_path / "small", template=template)
    ) as server:
        for file in sorted(shared_data.glob("requests/*/0[1-4].json")):
            recording = json.loads(file.read_text())
            body = chat_form(recording["path"].partition("?")[0], recording["body"])
            assert server.ask("/apply-template", body)[0] == 200, file
