"""Recorded agents' conversations, replayed turn by turn. The model is made to give the reply that
the next request sends back, but spelled as a model might have: split oddly, with its arguments in
reverse order and without defaults."""

import json
import re

import pytest

ALLOWANCE = 32
PLAIN_REPLY = "Fine.\n</think>\n\nDone."
PARAMETER = re.compile(r"<parameter=.*?</parameter>\n", re.DOTALL)

# A main request appends to the one before it in its conversation, except for these.
NEW_TASK = {"claude-code/08", "codex/08", "opencode/09", "pi/08"}
SHORTENED_COMMAND = {"claude-code/04"}
RETRY = {"claude-code/35"}
SUB_AGENT = {"claude-code/32", "claude-code/33"}
AFTER_A_SUMMARY = {"claude-code/29", "claude-code/44", "codex/24", "opencode/16", "pi/15"}
NEW_DATE_IN_SYSTEM_TEXT = {"opencode/13"}
NO_APPEND = NEW_TASK | RETRY | SUB_AGENT | AFTER_A_SUMMARY | NEW_DATE_IN_SYSTEM_TEXT


class Recording:
    def __init__(self, folder, client, entry):
        self.name = f"{client}/{entry['file'].removesuffix('.json')}"
        self.side = entry["side"]
        request = json.loads((folder / client / entry["file"]).read_text())
        self.path, self.body = request["path"], request.get("body")
        self.generates = entry["status"] == 200 and self.body and "count_tokens" not in self.path
        if self.generates and "parallel_tool_calls" in self.body:
            self.body["parallel_tool_calls"] = True  # some recorded replies have two calls anyway
        transport = ("host", "content-length", "connection", "accept-encoding")
        self.headers = {k: v for k, v in request["headers"].items() if k.lower() not in transport}
        self.reply = PLAIN_REPLY
        self.follows = None

    def send(self, server, reply):
        return server.turn(self.path, self.body, reply, self.headers)


def respelled(reply):
    def reverse(call):
        parameters = PARAMETER.findall(call[0])
        kept = [each for each in parameters if "=replace_all>\nfalse" not in each]
        return call[0].replace("".join(parameters), "".join(reversed(kept)))

    return re.sub(r"<function=.*?</function>", reverse, reply, flags=re.DOTALL)


@pytest.fixture(scope="module")
def folder(shared_data):
    return shared_data / "requests"


@pytest.fixture(scope="module")
def start(steered, shared_data, folder):
    texts = tuple(
        json.dumps(json.loads(path.read_text())["body"], ensure_ascii=False).replace("\\n", "\n")
        for path in sorted(folder.glob("*/02.json"))
    )
    return lambda name: steered((shared_data / "templates" / f"{name}.jinja").read_text(), texts)


def conversations(server, folder, client):
    """Each request with its reply, which `server` finds by rendering the request after it."""
    found = []
    for conversation in json.loads((folder / "index.json").read_text())[client]:
        recordings = [Recording(folder, client, entry) for entry in conversation["requests"]]
        found.append([recording for recording in recordings if recording.generates])
        previous = None
        for recording in found[-1]:
            recording.text = server.decode(recording.send(server, None).prompt)
            if recording.side or recording.name in SUB_AGENT:
                continue
            if previous and recording.name not in NO_APPEND:
                assert recording.text.startswith(previous.text), recording.name
                reply = respelled(recording.text[len(previous.text) :].partition("<|im_end|>")[0])
                if recording.name in SHORTENED_COMMAND:
                    reply = reply.replace("=command>\n", "=command>\ncd /home/user/toy && ")
                previous.reply, recording.follows = reply, previous
            previous = recording
    return found


def last_of(server, tag, tokens):
    token = server.encode(tag)[0]
    return max((i for i, each in enumerate(tokens) if each == token), default=0)


def shared_prefix(a, b):
    differences = (i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y)
    return a[: next(differences, len(b))]


def replay(server, recordings):
    """Gives the turns by name, and checks each against all that came before it."""
    turns = {}
    for recording in recordings:
        turn = recording.send(server, server.oddly_split(recording.reply))
        seen = [shared_prefix(turn.prompt, t.prompt + t.reply) for t in turns.values()]
        unchanged = max(seen, key=len, default=[])
        boundaries = [
            last_of(server, tag, unchanged) for tag in ("<|im_start|>", "<tool_response>")
        ]
        assert turn.reused >= max(boundaries) - ALLOWANCE, recording.name
        turns[recording.name] = turn
    return turns


def preamble_end(server, turn):
    return turn.prompt.index(server.encode("<|im_start|>")[0], 1)


def check_claude_code(server, turns):
    assert "billing" not in server.decode(turns["claude-code/01"].prompt)
    # A summary request goes back a turn or two, and adds to the last user message there.
    for summary, earlier in [("28", "26"), ("43", "41")]:
        summary, earlier = turns[f"claude-code/{summary}"], turns[f"claude-code/{earlier}"]
        assert summary.reused >= preamble_end(server, earlier)
    assert turns["claude-code/33"].reused >= preamble_end(server, turns["claude-code/32"])


def check_codex(server, turns):
    summary, before = turns["codex/23"], turns["codex/22"]
    assert summary.reused >= last_of(server, "<|im_start|>", before.prompt)
    assert "calls are forbidden" in summary.log
    assert "calls are forbidden" not in turns["codex/24"].log


def check_opencode(server, turns):
    turn = turns["opencode/13"]
    tools = server.decode(turn.prompt).partition("</IMPORTANT>")[0]
    assert turn.reused >= len(server.encode(tools))
    assert "cache miss: message 1 (system) changed after 8" in turn.log


CHECKS = {"claude-code": check_claude_code, "codex": check_codex, "opencode": check_opencode}


@pytest.mark.parametrize("client", ["claude-code", "codex", "codex-0.106", "opencode", "pi"])
def test_nothing_is_read_twice(start, folder, client):
    with start("Qwen3.8-27B") as server:
        recordings = [each for group in conversations(server, folder, client) for each in group]
        turns = replay(server, recordings)
        for recording in recordings:
            name, turn = recording.name, turns[recording.name]
            if name in SHORTENED_COMMAND:
                before = turns[recording.follows.name]
                calls = len(before.prompt) + last_of(server, "<tool_call>", before.reply)
                assert calls - ALLOWANCE <= turn.reused <= calls
                assert "cd /home/user/toy &&" not in server.decode(turn.prompt[turn.reused :])
            elif recording.follows:
                assert turn.reused >= turns[recording.follows.name].end, name
            elif name in RETRY:
                assert turn.reused >= len(turn.prompt) - ALLOWANCE
            elif name in NEW_TASK | AFTER_A_SUMMARY:
                assert turn.reused >= preamble_end(server, turn), name
        if client in CHECKS:
            CHECKS[client](server, turns)


@pytest.mark.parametrize("client", ["claude-code", "codex", "opencode", "pi"])
def test_nor_when_the_template_rewrites_the_history(start, folder, client):
    with start("Qwen3.8-27B") as server:
        task_and_follow_up = conversations(server, folder, client)[0]
    with start("Qwen3.6") as server:
        turns = replay(server, task_and_follow_up)
        for recording in task_and_follow_up:
            if recording.follows and recording.name not in SHORTENED_COMMAND:
                turn = turns[recording.name]
                history = server.decode(turn.prompt).rpartition("<|im_start|>assistant")[0]
                after_reply = history.rpartition("<|im_start|>assistant")[2].partition("<|im_end|>")
                new = server.encode(after_reply[2] + "<|im_end|><|im_start|>assistant\n<think>\n")
                assert turn.reused >= len(turn.prompt) - len(new) - ALLOWANCE, recording.name
