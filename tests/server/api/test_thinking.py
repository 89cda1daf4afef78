"""Every spelling of a thinking switch, on and off."""

import json

import pytest

from support.protocols import ANSWER, CHAT, MESSAGES, PATHS, RESPONSES, body_for, shown_prompt
from support.serving import Server, serve, user, write_small_model

SHOW = "script(show)"
# It shows what it is told, and tells a switch that is unset from one that is off.
TEMPLATE = r"""
{%- for message in messages %}
  {{- '<|im_start|>' ~ message.role ~ '\n' ~ message.content ~ '<|im_end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}
  {{- '<|im_start|>assistant\neffort=' ~ reasoning_effort | default('') }}
  {{- ' thinking=' ~ enable_thinking | default('unset') ~ '\n<think>\n' }}
  {%- if enable_thinking is not true %}{{ '\n</think>\n\n' }}{% endif %}
{%- endif %}
"""

ON = [
    {"reasoning_effort": "high"},
    {"reasoning_effort": {"effort": "low", "summary": "auto"}},
    {"reasoning": {"effort": "minimal"}},
    {"reasoning": {"enabled": True}},
    {"reasoning": {"max_tokens": 2000}},
    {"reasoning": {"effort": "high", "exclude": True}},
    {"include_reasoning": True},
    {"think": True},
    {"think": "high"},
    {"thinking": True},
    {"thinking": {"type": "enabled", "budget_tokens": 1024}},
    {"thinking": {"type": "adaptive"}},
    {"thinking": {"budget_tokens": 1024}},
    {"enable_thinking": True},
    {"thinking_budget": 50},
    {"thinking_budget_tokens": 50},
    {"chat_template_kwargs": {"enable_thinking": True}},
    {"chat_template_kwargs": {"thinking": True}},
    {"chat_template_kwargs": {"reasoning_effort": "high"}},
    {"chat_template_kwargs": {"thinking": True}, "enable_thinking": False},
]
OFF = [
    {"reasoning_effort": "none"},
    {"reasoning_effort": "disable"},
    {"reasoning": {"effort": "none"}},
    {"reasoning": {"enabled": False}},
    {"reasoning": {"enabled": False, "effort": "high"}},
    {"reasoning": {"max_tokens": 0}},
    {"think": False},
    {"thinking": False},
    {"thinking": {"type": "disabled"}, "output_config": {"effort": "high"}},
    {"thinking": {"type": "between_tools"}},
    {"enable_thinking": False, "reasoning_effort": "high", "thinking_budget": 50},
    {"thinking_budget": 0},
    {"chat_template_kwargs": {"enable_thinking": False}, "reasoning_effort": "high"},
    {"chat_template_kwargs": {"thinking": False}},
    {"chat_template_kwargs": {"reasoning_effort": "none"}, "reasoning_effort": "high"},
]
UNSAID = [
    {},
    {"reasoning_effort": "default"},
    {"reasoning": {"summary": "auto"}},
    {"include_reasoning": False},
    {"thinking_budget": -1},
]


@pytest.fixture(scope="module")
def server(built, tmp_path_factory):
    model = write_small_model(tmp_path_factory.mktemp("models") / "m", template=TEMPLATE)
    with Server(built("scripted_server"), model, "2048") as server:
        yield server


def told(server, path, fields):
    body = body_for(path, SHOW, thinking=None) | fields
    return shown_prompt(server, path, body)["text"].rpartition("assistant\n")[2]


@pytest.mark.parametrize("path", PATHS)
def test_every_switch(server, path):
    unsaid = "False" if path == MESSAGES else "unset"
    for spellings, expected in (ON, "True"), (OFF, "False"), (UNSAID, unsaid):
        for fields in spellings:
            assert f"thinking={expected}\n" in told(server, path, fields), fields


def test_anthropics_effort_is_no_switch_in_its_own_protocol(server):
    """Claude Code asks for its titles so."""
    fields = {"output_config": {"effort": "high"}}
    assert "thinking=False" in told(server, MESSAGES, fields)
    assert "effort=high thinking=True" in told(server, CHAT, fields)


@pytest.mark.parametrize("path", PATHS)
def test_an_effort_under_any_name_reaches_the_template(server, path):
    for fields in {"think": "low"}, {"reasoning": {"effort": "low"}}, {"reasoning_effort": "low"}:
        assert told(server, path, fields).startswith("effort=low ")


@pytest.mark.parametrize(
    ("flags", "expected"),
    [([], "unset"), (["--effort", "medium"], "True"), (["--effort", "none"], "False")],
)
def test_the_servers_effort_is_a_switch_only_if_the_user_chose_it(built, tmp_path, flags, expected):
    model = write_small_model(tmp_path / "m", template=TEMPLATE)
    with serve(built("tokspur"), model, *flags) as server:
        for fields, thinking in ({}, expected), ({"think": False}, False), ({"think": "low"}, True):
            prompt = server.post("/apply-template", messages=[user("hi")], **fields)["prompt"]
            assert f"thinking={thinking}\n" in prompt


def test_a_history_changes_the_effort(server):
    low = {"role": "system", "content": [], "output_config": {"effort": "low"}}
    bare = {"role": "system", "output_config": {"effort": "low"}}
    reply = {"role": "assistant", "content": "Done"}
    result = user([{"type": "tool_result", "tool_use_id": "c", "content": "ok"}])
    fields = {"thinking": {"type": "adaptive"}, "output_config": {"effort": "high"}}
    for rest, effort in [
        ([bare], "low"),
        ([reply, low, user("Next")], "low"),
        ([reply, low, result], "high"),  # results are no new input
    ]:
        body = fields | {"messages": [user(SHOW), *rest]}
        prompt = shown_prompt(server, MESSAGES, body)["text"]
        assert f"effort={effort} " in prompt
        assert "system" not in prompt
    update = {"type": "configuration_update", "reasoning": {"effort": "low"}}
    fields = {"input": [update, user(SHOW)], "reasoning": {"effort": "high"}}
    assert told(server, RESPONSES, fields).startswith("effort=low ")


@pytest.mark.parametrize("path", PATHS)
def test_excluded_reasoning_is_not_sent(scripted, path, streamed):
    script = scripted.script("^^", ANSWER, "~")
    for fields, shown in [
        ({}, True),
        ({"reasoning": {"exclude": True}}, False),
        ({"include_reasoning": False}, False),
    ]:
        with scripted.send(path, body_for(path, script, stream=streamed, **fields)) as sent:
            reply = sent.getresponse().read().decode()
        assert json.dumps("~") in reply
        assert ("^" in reply) == shown
