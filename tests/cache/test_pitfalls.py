"""Ways in which servers lose an agent's context, on a hybrid with Qwen's own templates."""

import contextlib
import json
import random

import pytest

from support.serving import user

ALLOWANCE = 32
TEXT = "return value file line test open read the of a with from error build cache token"
WORDS = TEXT.split()
TEXTS = (TEXT, "\n".join(WORDS))
KEEPS_REASONING, DROPS_REASONING = "Qwen3.8-27B", "Qwen3.6"


def prose(length, seed):
    return " ".join(random.Random(seed).choices(WORDS, k=length))


def tool(name, **properties):
    parameters = {"type": "object", "properties": properties}
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


STRING = {"type": "string"}
TOOLS = [
    tool("bash", command=STRING, timeout={"type": "number"}),
    tool("edit", path=STRING, text=STRING, everywhere={"type": "boolean", "default": False}),
]
SYSTEM = {"role": "system", "content": prose(200, "system")}
TASK = [SYSTEM, user(prose(60, "task"))]


def call(name, **arguments):
    values = "".join(f"<parameter={k}>\n{v}\n</parameter>\n" for k, v in arguments.items())
    return f"<tool_call>\n<function={name}>\n{values}</function>\n</tool_call>"


def thought(seed, then):
    return f"return {prose(80, seed)}\n</think>\n\n{then}"


def results(message, seed=0):
    return [
        {"role": "tool", "tool_call_id": each["id"], "content": prose(70, f"{seed} {i}")}
        for i, each in enumerate(message["tool_calls"])
    ]


def with_arguments(message, index, arguments):
    message = json.loads(json.dumps(message))
    message["tool_calls"][index]["function"]["arguments"] = arguments
    return message


def positions(server, turn, tag):
    return [i for i, token in enumerate(turn.prompt) if token == server.encode(tag)[0]]


def reply_start(server, turn):
    return positions(server, turn, "<|im_start|>")[-1]


@pytest.fixture
def start(steered, shared_data):
    return lambda name: steered((shared_data / "templates" / f"{name}.jinja").read_text(), TEXTS)


@pytest.fixture
def server(start):
    with start(KEEPS_REASONING) as server:
        yield server


@pytest.fixture
def rewriting(start):
    with start(DROPS_REASONING) as server:
        yield server


def tool_loop(server, steps, history=TASK, **fields):
    """The history after that many calls and results, and the turns."""
    turns = []
    for step in range(steps):
        reply = thought(step, call("bash", command=f"test {step}"))
        turns.append(server.say(history, reply, tools=TOOLS, **fields))
        history = [*history, turns[-1].message, *results(turns[-1].message, step)]
    return history, turns


@pytest.mark.parametrize("length", [3000, 5])
def test_an_append_reads_only_its_tail(server, length):
    history = [user(prose(length, 1))]
    first = server.say(history)
    second = server.say([*history, first.message, user("Go on")])
    assert second.reused == first.end
    assert "miss" not in second.log


def test_any_message_of_a_history_that_came_in_one_request_can_be_edited(server):
    calls = [
        {"id": f"c{i}", "type": "function", "function": {"name": "bash", "arguments": "{}"}}
        for i in range(8)
    ]
    asked = {"role": "assistant", "content": prose(50, 1), "tool_calls": calls}
    tiny = [{"role": ["assistant", "user"][i % 2], "content": "ok"} for i in range(12)]
    history = [*TASK, asked, *results(asked), *tiny]
    first = server.say(history, tools=TOOLS)
    assert server.cache()["sequences"] < len(history)
    for index, message in enumerate(history):
        edited = [*history]
        edited[index] = message | {"content": "@" + message["content"]}
        turn = server.say(edited, tools=TOOLS)
        change = turn.prompt.index(server.encode("@")[0])
        markup = len(server.encode("<|im_start|>assistant\n<think>\n\n</think>\n\n"))
        assert change - markup - ALLOWANCE <= turn.reused <= change, index
    assert server.say(history, tools=TOOLS).reused == reply_start(server, first)


def test_conversations_share_tools_and_system_text_and_can_be_returned_to(server):
    history, turns = tool_loop(server, 2)
    other = server.say([SYSTEM, user("Another task.")], tools=TOOLS)
    assert other.reused == positions(server, other, "<|im_start|>")[1]
    assert "miss" not in other.log
    branch = server.say([*history[:4], user("Stop.")], tools=TOOLS)
    assert branch.reused == reply_start(server, turns[1])
    assert server.say(history, tools=TOOLS).reused == turns[1].end


def test_system_text_after_a_result_stays_where_it_is(server):
    history, previous = TASK, None
    for step in range(3):
        history, (turn,) = tool_loop(server, 1, history)
        history.append({"role": "system", "content": f"{step} tasks open"})
        assert previous is None or turn.reused == previous.end
        assert turn.message["tool_calls"]
        previous = turn


@pytest.mark.parametrize("reasoning", ["sent back", "left out", "off"])
def test_a_template_that_drops_reasoning_costs_no_more_than_the_replies(rewriting, reasoning):
    fields = {"tools": TOOLS, "chat_template_kwargs": {"enable_thinking": reasoning != "off"}}
    history, turns = TASK, []
    for reply in [call("bash", command="ls"), "Done.", "Yes."]:
        reply = reply if reasoning == "off" else thought(1, reply)
        turns.append(rewriting.say(history, reply, rest=False, **fields))
        message = turns[-1].message
        if reasoning == "left out":
            del message["reasoning_content"]
        following = results(message) if message.get("tool_calls") else [user("And now?")]
        history = [*history, message, *following]
    assert turns[1].reused >= reply_start(rewriting, turns[0])
    assert turns[2].reused >= reply_start(rewriting, turns[0])


def test_idle_time_reads_what_the_template_will_rewrite(rewriting):
    history, turns = tool_loop(rewriting, 4)
    assert [turn.reused for turn in turns[1:]] == [turn.end for turn in turns[:-1]]
    # The user breaks in while a tool runs.
    broken = rewriting.say([*history[:-1], user("Stop.")], tools=TOOLS)
    assert broken.reused == positions(rewriting, broken, "<|im_start|>")[-2]

    answer = rewriting.say(history, thought(9, prose(100, "answer")), tools=TOOLS)
    assert answer.reused == turns[-1].end
    following = rewriting.say([*history, answer.message, user("And now?")], tools=TOOLS)
    assert len(positions(rewriting, following, "</think>")) == 0
    assert following.reused == positions(rewriting, following, "<|im_start|>")[-2]
    assert "miss" not in following.log


def test_idle_time_reads_for_a_client_that_drops_reasoning(server):
    history = [*TASK, {"role": "assistant", "content": "Yes."}, user("More.")]
    answer = server.say(history, thought(1, prose(100, 2))).message["content"]
    turn = server.say([*history, {"role": "assistant", "content": answer}, user("And now?")])
    assert turn.reused == positions(server, turn, "<|im_start|>")[-2]


def test_a_request_takes_over_from_idle_work(rewriting):
    earlier = {"role": "assistant", "reasoning_content": "Read it.", "content": ""}
    history = [*TASK, earlier, {"role": "tool", "content": prose(12000, 1)}]
    first = rewriting.say(history, rest=False)
    # Reading all that again takes a hundred passes, of which it may have done a few.
    rewriting.say([user("Something else.")])
    assert rewriting.cache()["tokens"] < first.end + 9000


def test_a_reply_that_is_equal_in_meaning_is_not_read_again(server):
    calls = call("edit", text="a b", path="é.c") + "\n" + call("bash", timeout="5", command="ls")
    reply = server.oddly_split(thought(1, f"Two steps.\n\n{calls}"))
    assert reply != server.encode(server.decode(reply))
    first = server.say(TASK, reply, tools=TOOLS)
    ours = first.message
    spellings = [
        ours,
        ours | {"content": "\nTwo steps. ", "reasoning_content": ours["reasoning_content"] + "\n"},
        with_arguments(ours, 0, '{ "path" : "\\u00e9.c", "text":"a b" }'),
        with_arguments(ours, 0, '{"everywhere":false,"path":"é.c","text":"a b"}'),
        with_arguments(ours, 1, '{"command":"ls","timeout":5.0}'),
        ours | {"tool_calls": [each | {"id": each["id"] + "x"} for each in ours["tool_calls"]]},
    ]
    for seed, message in enumerate(spellings):
        turn = server.say([*TASK, message, *results(message, seed)], tools=TOOLS)
        assert turn.prompt[: first.end] == first.prompt + reply
        assert turn.reused >= first.end


def test_any_other_change_to_a_reply_is_honoured(server):
    calls = call("bash", command="cd /w && make " + prose(40, 1)) + "\n" + call("edit", path="a")
    first = server.say(TASK, server.oddly_split(thought(1, calls)), tools=TOOLS)
    ours = first.message
    opening = server.encode("<tool_call>")[0]
    starts = [len(first.prompt) + i for i, token in enumerate(first.reply) if token == opening]
    changes = [
        (with_arguments(ours, 0, '{"command":"make"}'), starts[0]),
        (with_arguments(ours, 1, '{"path":"a","everywhere":true}'), starts[1]),
        (with_arguments(ours, 1, '{"path":"a "}'), starts[1]),
        (ours | {"tool_calls": ours["tool_calls"][::-1]}, starts[0]),
        (ours | {"tool_calls": ours["tool_calls"] * 2}, starts[1]),
        (ours | {"content": "Added."}, reply_start(server, first)),
        (ours | {"reasoning_content": "Other."}, reply_start(server, first)),
    ]
    for message, resumed in changes:
        history = [*TASK, message, *results(message)]
        turn = server.say(history, tools=TOOLS)
        rendered = server.post("/apply-template", messages=history, tools=TOOLS)["prompt"]
        assert server.decode(turn.prompt) == rendered
        assert turn.reused >= resumed


def test_a_reply_that_was_cut_short_comes_back_well_formed(server):
    reply = server.oddly_split(thought(1, "Now.\n\n" + call("bash", command=prose(60, 2))))
    for limit in (20, len(reply) - 20):  # in the reasoning, and in the call
        first = server.say(TASK, reply, tools=TOOLS, max_tokens=limit)
        message = {key: first.message.get(key) for key in ("role", "content", "reasoning_content")}
        history = [*TASK, message, user("Go on.")]
        turn = server.say(history, tools=TOOLS)
        rendered = server.post("/apply-template", messages=history, tools=TOOLS)["prompt"]
        assert "".join(server.decode(turn.prompt).split()) == "".join(rendered.split())
        kept = min(limit - 1, reply.index(server.encode("<tool_call>")[0]))
        assert turn.reused >= len(first.prompt) + kept


@pytest.mark.parametrize(
    ("template", "written"),
    [
        (KEEPS_REASONING, call("bash", command="ls")),
        (KEEPS_REASONING, call("bash")),
        ("Qwen3", '<tool_call>\n{"name": "bash", "arguments": {"command": "ls"}}\n</tool_call>'),
    ],
    ids=["xml", "xml without arguments", "json"],
)
def test_a_reply_that_was_stopped_after_one_call_comes_back_whole(start, template, written):
    with start(template) as server:
        reply = ("<think>\n" if template == "Qwen3" else "") + thought(1, f"{written}\n{written}")
        first = server.say(TASK, reply, tools=TOOLS, parallel_tool_calls=False)
        history = [*TASK, first.message, *results(first.message)]
        turn = server.say(history, tools=TOOLS)
        rendered = server.post("/apply-template", messages=history, tools=TOOLS)["prompt"]
        assert (
            server.decode(turn.prompt).replace("call>\n<|im_end|>", "call><|im_end|>") == rendered
        )
        # An XML value is known to have ended only once the next call starts.
        second = len(first.reply) - first.reply[::-1].index(server.encode("<tool_call>")[0]) - 1
        generated = first.response["usage"]["completion_tokens"]
        assert turn.reused == len(first.prompt) + min(second, generated - 1)


def test_side_requests_and_a_sub_agent_leave_the_main_conversation(server):
    history = [SYSTEM, user(prose(20000, "long"))]
    first = server.say(history, tools=TOOLS)
    assert len(first.prompt) >= 20000
    for title in range(12):
        server.say([{"role": "system", "content": "Name it."}, user(prose(200, title))])
    tool_loop(server, 10, [{"role": "system", "content": prose(300, "agent")}, user("Look.")])
    assert server.say([*history, first.message, user("Go on")], tools=TOOLS).reused == first.end


def test_an_interrupted_reply_costs_nothing_that_came_before_it(server):
    history = [SYSTEM, user(prose(500, 1))]
    server.dictate(server.encode(prose(30000, 2)))
    with server.send("/v1/chat/completions", {"messages": history, "stream": True}) as connection:
        response = connection.getresponse()
        for _ in range(80):
            response.readline()
        response.close()
    server.wait_for_log(r"reply \d+ tokens.*cancelled")
    turn = server.say([*history, user("Use the other file")])
    assert turn.reused == positions(server, turn, "<|im_start|>")[-2]


def test_retries_of_a_prefill_that_outlasts_its_client_catch_up(server):
    server.dictate([])
    reused, status = [], None
    while status is None and len(reused) < 200:
        start = len(server.log)
        body = {"messages": [user(prose(10000, 1))]}
        with server.send("/v1/chat/completions", body) as connection:
            connection.sock.settimeout(0.1)
            with contextlib.suppress(TimeoutError):
                status = connection.getresponse().status
        reused.append(int(server.wait_for_log(r"\((\d+) reused\)", start)[1]))
    assert status == 200
    assert reused[-1] > 0


def test_misses_are_explained_without_the_text(server):
    history, turns = tool_loop(server, 3)
    assert server.cache()["misses"] == []
    history[5] = history[5] | {"content": history[5]["content"][:100] + "secret"}
    turn = server.say(history, tools=TOOLS)
    miss = server.cache()["misses"][0]
    assert (miss["cause"], miss["message"], miss["part"]) == ("changed", 6, "tool")
    assert 90 <= miss["character"] <= 100
    assert miss["tokens"] == len(turn.prompt) - turns[1].end
    assert 10 < miss["seen_tokens"] < 60
    assert miss["seconds"] > 0
    assert "cache miss: message 6 (tool) changed after" in turn.log
    assert miss["explanation"] in turn.log

    server.say(history, tools=[TOOLS[0], tool("other")])
    miss = server.cache()["misses"][0]
    assert (miss["cause"], miss["message"], miss["part"]) == ("changed", None, "tools")
    assert "secret" not in server.log + json.dumps(server.cache())
