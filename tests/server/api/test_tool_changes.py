"""Tools that cannot run here, and tools that a history adds and removes."""

import pytest

from support.protocols import (
    CHAT,
    MESSAGES,
    PATHS,
    RESPONSES,
    body_for,
    events_of,
    limit_for,
    shown_prompt,
    tool_for,
)
from support.serving import serve, user, write_small_model

SHOW = "script(show)"
SEARCH = {
    CHAT: {"type": "web_search"},
    RESPONSES: {"type": "web_search"},
    MESSAGES: {"type": "web_search_20250305", "name": "web_search", "max_uses": 8},
}
REPLY = {"role": "assistant", "content": "Done"}


def system(*blocks, **more):
    return {"role": "system", "content": list(blocks)} | more


def change(kind, name):
    return {"type": f"tool_{kind}", "tool": {"type": "tool_reference", "name": name}}


def prompt_of(server, history, **fields):
    body = body_for(MESSAGES, "", **fields) | {"messages": [user(SHOW), *history]}
    return shown_prompt(server, MESSAGES, body)["text"]


@pytest.fixture(scope="module")
def real(built, tmp_path_factory):
    """A script would pass by the constraint, which is what keeps a model from a removed tool."""
    with serve(
        built("tokspur"), write_small_model(tmp_path_factory.mktemp("models") / "m")
    ) as server:
        yield server


def called_by(server, path, history, tools):
    """The tools that a random model calls when it is urged to, and to each name in turn."""
    (opening,) = server.tokenize("<tool_call>")
    body = body_for(path, "", tools=tools, thinking={"type": "disabled"}, **limit_for(path, 40))
    body |= {"input" if path == RESPONSES else "messages": [*history, user("Go")], "seed": 1}
    names = set()
    for letter in "rwf":
        bias = {str(opening): 100, str(ord(letter)): 50}
        with server.send(path, body | {"logit_bias": bias, "stream": True}) as sent:
            parts = [
                e.get("item") or e.get("content_block", {}) for e in events_of(sent.getresponse())
            ]
        names |= {part["name"] for part in parts if "name" in part}
    return names


@pytest.mark.parametrize("path", PATHS)
def test_a_request_that_rests_on_a_hosted_tool_is_refused(scripted, path, streamed):
    both = [SEARCH[path], tool_for(path)]
    forced = {"type": "tool", "name": "web_search"} if path == MESSAGES else SEARCH[path]
    refused = [{"tools": [SEARCH[path]]}, {"tools": both, "tool_choice": forced}]
    if path == RESPONSES:
        subset = {"type": "allowed_tools", "mode": "auto", "tools": [SEARCH[path]]}
        refused.append({"tools": both, "tool_choice": subset})
    for fields in refused:
        status, reply = scripted.ask(path, body_for(path, "News?", stream=streamed, **fields))
        assert status == 400
        assert "has no web search" in reply["error"]["message"]


@pytest.mark.parametrize("path", PATHS)
def test_a_hosted_tool_that_need_not_run_is_left_out(scripted, path):
    def prompt(**fields):
        return shown_prompt(scripted, path, body_for(path, SHOW, **fields))

    assert prompt(tools=[SEARCH[path], tool_for(path)]) == prompt(tools=[tool_for(path)])
    none = {"type": "none"} if path == MESSAGES else "none"
    assert prompt(tools=[SEARCH[path]], tool_choice=none) == prompt()


def test_a_system_message_is_cleared_by_the_next_user_message(scripted):
    notice = system({"type": "text", "text": "3 tasks open"}, clear_at="next_user_message")
    assert "3 tasks open" in prompt_of(scripted, [notice])
    later = [REPLY, user("Next")]
    assert prompt_of(scripted, [notice, *later]) == prompt_of(scripted, later)
    assert "3 tasks open" in prompt_of(scripted, [notice | {"clear_at": "never"}, *later])


def test_a_removed_tool_cannot_be_called_until_it_is_added_again(scripted, real):
    tools = [tool_for(MESSAGES), tool_for(MESSAGES, "write")]
    removed = [user("hi"), system(change("removal", "write")), REPLY]
    assert called_by(real, MESSAGES, removed, tools) == {"read"}
    assert called_by(real, MESSAGES, removed, tools[1:]) == set()
    again = [*removed, system(change("addition", "write"))]
    assert called_by(real, MESSAGES, again, tools) == {"read", "write"}
    head = prompt_of(scripted, [], tools=tools).rpartition("<|im_start|>")[0]
    prompt = prompt_of(scripted, removed[1:2], tools=tools)
    assert prompt.startswith(head)
    assert "no longer call the tool write" in prompt
    forced = {"messages": removed, "tools": tools, "tool_choice": {"type": "tool", "name": "write"}}
    status, reply = scripted.ask(MESSAGES, forced)
    assert (status, reply["error"]["param"]) == (400, "tool_choice")


def test_an_added_tool_is_described_where_it_is_added(scripted, real):
    read = tool_for(MESSAGES)
    fetch = tool_for(MESSAGES, "fetch", description="Gets a page")
    inline = {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": fetch}}
    head = prompt_of(scripted, [], tools=[read]).rpartition("<|im_start|>")[0]
    deferred = [read, fetch | {"defer_loading": True}]
    for block, tools in (inline, [read]), (change("addition", "fetch"), deferred):
        prompt = prompt_of(scripted, [system(block)], tools=tools)
        assert prompt.startswith(head)
        assert "Gets a page" in prompt[len(head) :]
        assert "fetch" in called_by(real, MESSAGES, [user("hi"), system(block), REPLY], tools)
    assert called_by(real, MESSAGES, [user("hi"), system(inline), REPLY], []) == {"fetch"}


def test_a_configuration_update_changes_the_tools(real):
    read, write = tool_for(RESPONSES), tool_for(RESPONSES, "write")
    named = {"type": "function", "name": "read"}
    for changes, callable_ in [
        ({"add": [{"definition": write}]}, {"read", "write"}),
        ({"remove": [named]}, set()),
        ({"replace": [{"definition": write}]}, {"write"}),
        ({"replace": [{"reference": named}]}, {"read"}),
    ]:
        history = [user("hi"), {"type": "configuration_update", "tools": changes}]
        assert called_by(real, RESPONSES, history, [read]) == callable_


@pytest.mark.parametrize(
    ("headers", "kind"),
    [
        ({"x-session-id": "a"}, "main"),
        ({"session_id": "b", "originator": "pi"}, "main"),
        ({"x-claude-code-session-id": "c"}, "main"),
        ({"session_id": "d", "originator": "codex_exec"}, "compaction"),
        (
            {"session-id": "e", "x-codex-turn-metadata": '{"request_kind":"compaction"}'},
            "compaction",
        ),
    ],
)
def test_tools_are_put_back_only_for_a_compaction(scripted, headers, kind):
    earlier = {name: value for name, value in headers.items() if "metadata" not in name}
    shown_prompt(
        scripted, RESPONSES, body_for(RESPONSES, SHOW, tools=[tool_for(RESPONSES)]), earlier
    )
    call = {"type": "function_call", "call_id": "c", "name": "read", "arguments": "{}"}
    result = {"type": "function_call_output", "call_id": "c", "output": "ok"}
    body = body_for(RESPONSES, [user(SHOW), call, result, user("Sum it up")])
    shown = shown_prompt(scripted, RESPONSES, body, headers)
    assert (shown["kind"], "Tools, to be" in shown["text"]) == (kind, kind == "compaction")
