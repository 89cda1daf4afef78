"""What a miss is blamed on, with a template that has each way to rewrite a prompt."""

import pytest

from support.serving import TEMPLATE, user

WORDS = "return value file line test open read the of a with from error build cache token "
TEXTS = (WORDS, WORDS.replace(" ", "\n"))
# Its header is longer than the allowance. As in real ones, the switches come before the messages.
HEADER = r"""
{{- '<|im_start|>system\n' ~ 'A long header. ' * 10 }}
{{- '/no_think' if enable_thinking is false else '/think' }} {{ persona }}
{%- if reasoning_effort is defined %}
  {%- if reasoning_effort not in ('low', 'high') %}{{ raise_exception('Unknown') }}{% endif %}
  {{- ' Effort: ' ~ reasoning_effort }}
{%- endif %}
{{- '<|im_end|>\n' }}
"""
TOOLS = [{"type": "function", "function": {"name": "bash", "parameters": {"type": "object"}}}]
CALL = '<tool_call>\n{"name": "bash", "arguments": {}}\n</tool_call>'


@pytest.fixture(scope="module")
def server(steered):
    with steered(HEADER + TEMPLATE.lstrip(), TEXTS) as server:
        yield server


@pytest.fixture
def task(request):
    """The start of a conversation that no other test has."""
    return [{"role": "system", "content": WORDS * 4}, user(f"{request.node.name} {WORDS * 3}")]


def assistant(text):
    return {"role": "assistant", "content": text}


def miss_of(server, messages, **fields):
    count = server.cache()["miss_count"]
    turn = server.say(messages, **({"tools": TOOLS} | fields))
    cache = server.cache()
    if cache["miss_count"] == count:
        assert "miss" not in turn.log
        return None
    assert cache["misses"][0]["explanation"] in turn.log
    return cache["misses"][0]


def test_the_first_request_of_a_conversation_is_no_miss(server, task):
    server.say(task, tools=TOOLS)
    system, question = task
    for messages, fields in [
        ([system, user("Another task.")], {}),
        ([system | {"content": "@ Another program."}, user("A third.")], {}),
        ([system | {"content": WORDS * 3 + "Another folder."}, question], {}),
        ([user("No system text.")], {"tools": []}),
        ([system, user("A fourth.")], {"chat_template_kwargs": {"enable_thinking": False}}),
    ]:
        assert miss_of(server, messages, **fields) is None, messages


def test_a_new_conversation_is_not_taken_for_an_edit_of_another(server, task):
    examples = [*task, assistant("An example.")]
    server.say([*examples, user("One.")], headers={"x-session-id": "one"}, tools=TOOLS)
    assert miss_of(server, [*examples, user("Two.")], headers={"x-session-id": "two"}) is None
    resumed = [user("From elsewhere."), assistant("Yes."), user("More.")]
    assert miss_of(server, resumed)["cause"] == "unseen"


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"chat_template_kwargs": {"enable_thinking": False}}, "thinking"),
        ({"reasoning_effort": "none"}, "thinking"),
        ({"reasoning_effort": "high"}, "effort"),
        ({"chat_template_kwargs": {"reasoning_effort": "high", "enable_thinking": True}}, "effort"),
        ({"chat_template_kwargs": {"persona": "a pirate"}}, "template_arguments"),
    ],
)
@pytest.mark.parametrize("later", [False, True], ids=["retry", "next turn"])
def test_a_setting_that_rewrites_the_prompt_is_named(server, task, fields, cause, later):
    first = server.say(task, tools=TOOLS, reasoning_effort="low")
    messages = [*task, first.message, user("Go on.")] if later else task
    assert miss_of(server, messages, **({"reasoning_effort": "low"} | fields))["cause"] == cause


def test_reasoning_is_blamed_on_whoever_dropped_it(server, task):
    # Nothing is read ahead for a sub-agent, so each of these is a miss.
    agent = {"headers": {"x-claude-code-agent-id": "agent"}}
    reply = server.say(task, f"{WORDS}\n</think>\n\n{CALL}", tools=TOOLS, **agent).message
    result = {"role": "tool", "tool_call_id": reply["tool_calls"][0]["id"], "content": "ok"}
    miss = miss_of(server, [*task, reply, result, user("Stop.")], **agent)
    assert (miss["cause"], miss["message"]) == ("reasoning_dropped", 3)

    task = [task[0], user("Look again.")]
    reply = server.say(task, f"{WORDS}\n</think>\n\n{CALL}", tools=TOOLS, **agent).message
    del reply["reasoning_content"]
    miss = miss_of(server, [*task, reply, result], **agent)
    assert (miss["cause"], miss["message"]) == ("reasoning_omitted", 3)
    miss = miss_of(server, [*task, reply | {"content": "Edited."}, result], **agent)
    assert (miss["cause"], miss["message"]) == ("changed", 3)
