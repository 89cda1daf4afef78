"""What the format adds to a template: plain text, boundaries, repairs and replies sent back."""

import json
import random
import re

import pytest

from chat.conversations import (
    SPELLINGS,
    TOOLS,
    assistant,
    call,
    developer,
    result,
    system,
    tool,
    user,
)
from support.chat_probe import CONTROL, PUBLISHED, TAGS, running_probe

OWN = {
    # Makes a control token of the role, and knows nothing of tools.
    "spliced": """{{ bos_token }}
{%- for m in messages %}{{ '<|' + m.role + '|>\\n' + m.content + '<|end|>' }}{% endfor %}
{%- if add_generation_prompt %}{{ '<|assistant|>\\n' }}{% endif %}""",
    # Has no system role, insists on alternation, and gathers its output in a variable.
    "strict": """{% set all %}{% for m in messages %}
{%- if m.role != ['user', 'assistant'][loop.index0 % 2] %}{{ raise_exception('Take turns.') }}
{%- endif %}{{ '<|im_start|>' ~ m.role ~ '\\n' ~ m.content | trim }}<|im_end|>
{%- endfor %}{% endset %}{{ all }}{{ '<|im_start|>assistant\\n' if add_generation_prompt }}""",
    # Like SmolLM3's, it lists tools and renders results but no calls, and reads switches.
    "listing": """{% set rules = messages[0].content if messages[0].role == 'system' else '' %}
{%- set quick = '/no_think' in rules or (enable_thinking is false and '/think' not in rules) %}
{{- '<|im_start|>system\n' ~ rules.replace('/no_think', '').replace('/think', '') }}
{%- for tool in tools or [] %}{{ '\n' ~ tool }}{% endfor %}
{{- '\nCall so: <tool_call>{"name": N, "arguments": A}</tool_call>' if tools }}<|im_end|>
{%- for m in messages %}{% if m.role in ['user', 'tool', 'assistant'] %}
{{- '<|im_start|>' ~ m.role.replace('tool', 'user') ~ '\n' ~ m.content }}<|im_end|>
{%- endif %}{% endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\n' ~ ('<think></think>' if quick) }}
{%- endif %}""",
    # Cuts all before a closing tag out of an answer, and always thinks.
    "cutting": """{% for m in messages %}
{%- set text = m.content.split('</think>')[-1] if m.role == 'assistant' else m.content %}
{{- '<|' + m.role + '|>' + text }}<|end|>
{%- endfor %}{% if add_generation_prompt %}{{ '<|assistant|><think>\n' }}{% endif %}""",
}
EVERY = [*OWN, *PUBLISHED]
XML, JSON, LLAMA = "xml", "json", "llama"
TEXT, MAY_REASON, IN_REASONING = range(3)


@pytest.fixture
def use(chat, request):
    """use(name) picks one of our templates or a published one, and returns its traits."""
    return lambda name: chat(template=OWN.get(name) or request.getfixturevalue("published")(name))


def control_tokens(reference, answer):
    added = set(reference.convert_tokens_to_ids(CONTROL + TAGS))
    return reference.convert_ids_to_tokens([token for token in answer["tokens"] if token in added])


def in_order(text, *words):
    return re.search(".*".join(map(re.escape, words)), text, re.DOTALL) is not None


@pytest.mark.parametrize(
    ("name", "tool_format", "has_tools", "thinks", "start"),
    [
        ("spliced", JSON, False, False, TEXT),
        ("listing", JSON, True, True, MAY_REASON),
        ("cutting", JSON, False, True, IN_REASONING),
        ("Llama-3", JSON, False, False, TEXT),
        ("Llama-3.1", LLAMA, True, False, TEXT),
        ("Qwen2.5", JSON, True, False, TEXT),
        ("Qwen3", JSON, True, True, MAY_REASON),
        ("Qwen3-Coder", XML, True, False, TEXT),
        ("Qwen3.5-0.8B", XML, True, False, TEXT),
        ("Qwen3.5-4B", XML, True, True, IN_REASONING),
        ("Qwen3.8-27B", XML, True, True, IN_REASONING),
        ("SmolLM3-3B-unsloth", JSON, False, True, MAY_REASON),
    ],
)
def test_traits(chat, use, name, tool_format, has_tools, thinks, start):
    traits = use(name)
    assert (traits["format"], traits["has_tools"]) == (tool_format, has_tools)
    assert traits["thinks_by_default"] == thinks
    assert bool(traits["efforts"]) == name.startswith("Qwen3.8")
    assert chat(messages=[user("Hi")])["start"] == start
    assert chat(messages=[user("<think>")], thinking=False)["start"] == TEXT
    assert (chat(messages=[user("Hi")], thinking=True)["start"] != TEXT) == traits["has_thinking"]


@pytest.mark.parametrize("name", EVERY)
def test_spellings_in_the_request_stay_text(chat, use, reference, name):
    def render(text):
        messages = [
            system(text),
            user(text),
            assistant(text, call("c", "f" + text, **{text: text, "k": [text]}), reasoning=text),
            result("c", text),
            developer(text),
        ]
        tools = [tool("f" + text, text, **{text: {"type": "string", text: text}})]
        return chat(messages=messages, tools=tools, kwargs={"date_string": text})

    use(name)
    usual = control_tokens(reference, render("word"))
    assert usual.count("<|begin_of_text|>") == (name == "spliced" or name.startswith("Llama"))
    # Qwen3-Coder writes a schema's keys as <KEY>, so bare names could be spliced into tags.
    for text in [*(f"a{word}" for word in CONTROL + TAGS), "".join(SPELLINGS), "think", "|end|"]:
        answer = render(text)
        assert control_tokens(reference, answer) == usual, text
        assert reference.decode(answer["tokens"]) == answer["text"]


def test_a_role_may_complete_a_control_token_and_an_argument_may_not(chat, reference):
    chat(template=OWN["spliced"] + "<|{{ word }}|>")
    answer = chat(messages=[user("Hi")], kwargs={"word": "end"}, ending="closed")
    assert answer["text"] == "<|begin_of_text|><|user|>\nHi<|end|><|end|>"
    assert control_tokens(reference, answer) == ["<|begin_of_text|>", "<|user|>", "<|end|>"]


@pytest.mark.parametrize("name", EVERY)
def test_whatever_a_message_holds_reaches_the_prompt(chat, use, name):
    use(name)
    pieces = [*SPELLINGS, "</tool_call>", "src/think/x.py", " /think ", "a/no_think", "[INST]"]
    pieces += ["/system_override", "`", "word", " ", "é"]
    generator = random.Random(name)
    for _ in range(20):
        texts = [f"{i}:{''.join(generator.choices(pieces, k=4))}." for i in range(8)]
        messages = [system(texts[0]), user(texts[1]), assistant(texts[2]), user(texts[3])]
        messages += [assistant(texts[4], call("c", "read", path=texts[5])), result("c", texts[6])]
        answer = chat(
            messages=[*messages, assistant(texts[7])], tools=generator.choice([None, TOOLS])
        )
        assert in_order(answer["text"], *texts), messages


@pytest.mark.parametrize("name", ["listing", "SmolLM3-3B-unsloth"])
def test_a_switch_word_works_where_it_is_meant_as_one(chat, use, name):
    use(name)
    for text in ["/no_think", "Be brief./no_think", "/no_think Be brief.", "A\n/no_think\nB"]:
        answer = chat(messages=[system(text), user("Hi")], thinking=True)
        assert answer["start"] == TEXT, text
    for text in ["See src/no_think", "See ./no_think", "/no_think/x.py", "Type /no_think there."]:
        answer = chat(messages=[system(text), user("Hi")], thinking=True)
        assert (answer["start"], text in answer["text"]) == (MAY_REASON, True), text


def test_a_switch_of_another_name_is_set(chat):
    opening = "{{ '<think>' if thinking else '</think>' }}"
    chat(template="{% if add_generation_prompt %}" + opening + "{% endif %}")
    starts = [chat(messages=[user("")], thinking=on)["start"] for on in (True, False)]
    assert starts == [IN_REASONING, TEXT]


def test_only_what_a_template_lacks_is_written_for_it(chat, use, reference):
    """Calls go into the assistant's text. The list of tools and the results are the template's."""
    written = 'So.\n<tool_call>\n{"name": "read", "arguments": {"path": "é"}}\n</tool_call>'
    for variable in ["tools", "xml_tools"]:
        template = OWN["listing"].replace("tools", variable)
        chat(template=template)
        ours, theirs = (
            [system("Rules."), user("Go"), reply, result("c", "Text.")]
            for reply in [assistant("So.", call("c", "read", path="é")), assistant(written)]
        )
        expected = reference.apply_chat_template(
            theirs, chat_template=template, add_generation_prompt=True, **{variable: TOOLS}
        )
        assert chat(messages=ours, tools=TOOLS)["tokens"] == expected["input_ids"]


def test_a_list_of_tools_without_instructions_gets_only_those(chat):
    chat(template="{{ tools }}{% for m in messages %}{{ m.content }}{% endfor %}")
    text = chat(messages=[user("Go")], tools=TOOLS)["text"]
    assert (text.count("Reads a file."), text.count("<tool_call>")) == (1, 1)


def test_a_think_block_stays_in_the_text_where_the_template_reads_no_other(chat, use, reference):
    use("listing")
    answer = chat(messages=[user("Hi"), assistant("<think>\n`</think>`\n</think>\nHello.")])
    assert "<think>\n`</think>`\n</think>\nHello." in answer["text"]
    assert [tag for tag in control_tokens(reference, answer) if tag in TAGS] == TAGS[:2]


@pytest.mark.parametrize("name", ["Qwen3", "Qwen3.6", "Qwen3.8-27B"])
def test_reasoning_lifted_out_of_the_content_gets_the_templates_own_tags(chat, use, name):
    use(name)
    inline = chat(messages=[user("Hi"), assistant("<think>\nHm.\n</think>\n\nHello.")])
    apart = chat(messages=[user("Hi"), assistant("Hello.", reasoning="Hm.")])
    assert inline["tokens"] == apart["tokens"]


def agent_history(steps):
    messages = [system("Rules."), user("Task."), system("Context.")]
    for i in range(steps):
        calls = [call(f"a{i}", "read", path=f"a{i}.c"), call(f"b{i}", "read", path=f"b{i}.c")]
        messages.append(assistant("", *calls, reasoning=f"Step {i}."))
        messages += [result(f"b{i}", f"B{i}."), result(f"a{i}", f"A{i}."), system(f"{i} open.")]
    return messages


@pytest.mark.parametrize("name", EVERY)
def test_later_system_messages_stay_in_place_and_keep_the_prefix(chat, use, name):
    use(name)
    previous = []
    for steps in range(4):
        answer = chat(messages=agent_history(steps), tools=TOOLS)
        assert answer["tokens"][: len(previous)] == previous
        previous = answer["tokens"][: answer["reply_start"]]
    words = [word for i in range(3) for word in (f"a{i}.c", f"A{i}.", f"B{i}.", f"{i} open.")]
    assert in_order(answer["text"], "Rules.", "Task.", "Context.", *words)
    if name.startswith(("Qwen3.5", "Qwen3.6", "Qwen3.8")):
        assert in_order(answer["text"], "Step 0.", "Step 1.", "Step 2.")


@pytest.mark.parametrize("name", EVERY)
@pytest.mark.parametrize("tools", [None, TOOLS], ids=["bare", "tools"])
def test_refused_roles_are_served_with_no_text_lost(chat, use, name, tools):
    use(name)
    for messages in [
        [system("@0"), developer("@1"), user("@2"), developer("@3"), user("@4")],
        [system("@0"), system("@1"), user("@2")],
        [developer("@0")],
        [system("@0"), assistant(None, call("c", "@1")), result("c", "@2")],
        [user("@0"), assistant(None, call("c", "@1")), system("@2"), result("c", "@3")],
        [user("@0"), assistant("@1"), system("@2")],
        [user("<tool_response>@0</tool_response>")],
    ]:
        answer = chat(messages=messages, tools=tools)
        assert in_order(answer["text"], *(f"@{i}" for i in range(len(messages)))), messages


@pytest.mark.parametrize("name", EVERY)
def test_an_edit_changes_nothing_before_its_message(chat, use, reference, name):
    use(name)
    calls = [call("a", "read", path="a"), call("b", "clock")]
    messages = [system("Rules."), user("Task."), assistant("Look.", *calls), result("a", "A.")]
    messages += [result("b", "B."), system("Note."), assistant("Done."), user("")]
    answer = chat(messages=messages, tools=TOOLS)
    tokens, starts = answer["tokens"], [*answer["message_starts"], answer["reply_start"]]
    assert starts == sorted(set(starts))
    assert answer["preamble_end"] == starts[1]
    assert tokens[: starts[-1]] == chat(messages=messages, tools=TOOLS, ending="closed")["tokens"]
    for i, message in enumerate(messages):
        if "tool_calls" not in message:
            edited = [*messages[:i], {**message, "content": "Other."}, *messages[i + 1 :]]
            assert chat(messages=edited, tools=TOOLS)["tokens"][: starts[i]] == tokens[: starts[i]]
            own = reference.decode(tokens[starts[i] : starts[i + 1]])
            assert 0 <= own.find(message["content"]) < 70, own


def test_boundaries_fall_before_the_tokens_that_open_a_turn(chat, use, reference):
    use("strict")
    answer = chat(messages=[user("é" * 9), assistant(""), user("e\u0301" * 9)])
    for start in [*answer["message_starts"], answer["reply_start"]]:
        assert reference.decode(answer["tokens"][start]) == "<|im_start|>"


def test_tools_are_described_to_a_template_that_has_none(chat, use, reference):
    use("spliced")
    messages = [system("Rules."), user("Go"), assistant("So.", call("c", "read", path="é"))]
    answer = chat(messages=[*messages, result("c", "Text.")], tools=TOOLS)
    assert in_order(
        answer["text"],
        json.dumps(TOOLS, ensure_ascii=False),
        "Rules.<|end|><|user|>\nGo<|end|><|assistant|>\nSo.\n<tool_call>\n",
        '{"name": "read", "arguments": {"path": "é"}}\n</tool_call><|end|>',
        "<|user|>\n<tool_response>\nText.\n</tool_response><|end|>",
    )


def test_a_model_with_no_token_for_calls_is_shown_a_list_of_them(built, real_model):
    template = json.loads((real_model / "tokenizer_config.json").read_text())["chat_template"]
    calls = [call("a", "read", path="a"), call("b", "clock")]
    messages = [user("Go"), assistant("", *calls), result("a", "A."), result("b", "B.")]
    with running_probe(built("chat_probe"), "format", real_model) as chat:
        chat(template=template)
        text = chat(messages=messages, tools=TOOLS)["text"]
    written = json.dumps([each["function"] for each in calls])
    assert in_order(
        text, "<tool_call>[\n", f"assistant\n<tool_call>{written}</tool_call><|im_end|>"
    )
    assert in_order(text, "user\nThe tool returned:\nA.", "B.<|im_end|>")
    assert "tool_response" not in text


@pytest.mark.parametrize(
    ("written", "tool_format"),
    [
        ("<tool_call><function=NAME><parameter=key>VALUE", XML),
        ('<tool_call>{"name": "NAME", "arguments": {"key": "VALUE"}}', JSON),
        ('{"name": "NAME", "parameters": {"key": "VALUE"}}', LLAMA),
        ("<other:call><function=NAME><parameter=key>VALUE", None),
        ('{"tool": "NAME", "parameters": {"key": "VALUE"}}', None),
    ],
)
def test_a_format_that_the_parser_cannot_read_counts_as_none(chat, written, tool_format):
    written = written.replace("NAME", "{{ c.function.name }}")
    written = written.replace("VALUE", "{{ c.function.arguments.key }}")
    calls = "{% for c in m.tool_calls %} " + written + " {% endfor %}"
    traits = chat(
        template="{{ tools }}{% for m in messages %}{{ m.content }}" + calls + "{% endfor %}"
    )
    assert (traits["format"] if traits["has_tools"] else None) == tool_format


def test_damaged_arguments_in_the_history_are_served(chat, use):
    use("spliced")
    for arguments, shown in [(" ", "{}"), ('{"a": "b', r'{"arguments": "{\"a\": \"b"}')]:
        damaged = {"id": "c", "function": {"name": "f", "arguments": arguments}}
        assert shown + "}\n" in chat(messages=[user("Go"), assistant("", damaged)])["text"]


def test_every_effort_maps_to_one_that_the_model_has(chat):
    check = "{{ raise_exception('No.') if effort not in ['low', 'medium', 'xhigh'] }}"
    template = "{% set effort = reasoning_effort | default('xhigh') %}" + check
    traits = chat(template=template + "{{ effort }} {{ enable_thinking }}")
    assert traits["efforts"] == ["low", "medium", "xhigh"]

    def shown(**options):
        return chat(messages=[user("")], **options)["text"].strip()

    asked = ["", "minimal", "low", "medium", "high", "xhigh", "max"]
    given = ["xhigh", "low", "low", "medium", "xhigh", "xhigh", "xhigh"]
    assert [shown(effort=effort) for effort in asked] == given
    assert shown(effort="none") == "low False"
    assert shown(effort="none", thinking=True) == "low True"
    assert shown(effort="low", kwargs={"reasoning_effort": "max"}) == "xhigh"
    assert shown(thinking=True, kwargs={"enable_thinking": False}) == "xhigh False"
    assert shown(thinking=True, kwargs={"enable_thinking": None}) == "xhigh True"


def test_bad_requests_name_the_field_and_the_cause(chat):
    chat(template="{{ raise_exception('Not that.') if refuse }}{{ messages[0].content }}")
    hello = [user("Hello")]
    for request, field, cause in [
        ({"messages": hello, "kwargs": {"refuse": 1}}, "messages", "Not that."),
        ({"messages": []}, "messages", "at least one"),
        ({"messages": hello, "ending": "continue"}, "messages", "assistant message"),
        ({"messages": hello, "effort": "huge"}, "reasoning_effort", "low, medium, high, xhigh"),
        ({"messages": hello, "kwargs": []}, "chat_template_kwargs", "JSON object"),
        ({"messages": hello, "kwargs": {"messages": []}}, "chat_template_kwargs", "'messages'"),
    ]:
        answer = chat(**request)
        assert answer["field"] == field
        assert cause in answer["error"]


def test_a_template_that_cannot_be_used_names_its_file(chat):
    for template in ["\n{% include 'other' %}", "\n{{ messages | wordwrap }}"]:
        assert re.match(r"template\.jinja: .* line 2: ", chat(template=template)["error"])
    chat(template="\ufeff{{ messages[0].content }}\r\n")
    assert chat(messages=[user("Hi")])["text"] == "Hi"


XML_CALL = """<tool_call>
<function=edit>
<parameter=path>
\t0042 </parameter> é\n
</parameter>
<parameter=parts>
["a", {"k": 1.5}]
</parameter>
</function>
</tool_call>"""
JSON_CALL = '<tool_call>\n{"name": "edit", "arguments": {"path": "é\\n", "line": 3}}\n</tool_call>'


@pytest.mark.parametrize(
    ("name", "reply"),
    [
        ("spliced", f"So.\n{JSON_CALL}\n{JSON_CALL}"),
        ("Llama-3.1", '{"name": "edit", "parameters": {"path": "a"}}'),
        ("Qwen2.5", f"\n So. \n\n{JSON_CALL}"),
        ("Qwen2.5", "\n Just text. \n"),
        ("Qwen3", f"<think>\n One.\n\nTwo. \n</think>\n\n{JSON_CALL}"),
        ("Qwen3", "<think>\nHm.\n</think>\n\n  Indented.\n"),
        ("Qwen3-Coder", f"So.\n\n{XML_CALL}\n{XML_CALL}"),
        ("Qwen3.5-0.8B", XML_CALL),
        ("Qwen3.6", "\n</think>\n\nNo thought."),
        ("Qwen3.8-27B", f"One.\n\nTwo.\n</think>\n\nSo.\n\n{XML_CALL}\n{XML_CALL}"),
    ],
)
def test_a_reply_sent_back_renders_to_the_same_tokens(chat, use, reference, name, reply):
    use(name)
    generated = reference.encode(reply, add_special_tokens=False)
    first = chat(messages=[user("Go")], tools=TOOLS, reply=generated)
    assert len(first["message"]["tool_calls"]) == reply.count("edit")
    second = chat(messages=[user("Go"), first["message"]], tools=TOOLS, ending="closed")
    expected = reference.encode(first["text"] + reply, add_special_tokens=False)
    assert second["tokens"][: len(expected)] == expected
    assert reference.decode(second["tokens"][len(expected)]) in CONTROL


def test_reasoning_can_be_ended_from_outside(chat, use, reference):
    end = use("Qwen3.8-27B")["reasoning_end"]
    before, after = (reference.encode(text, add_special_tokens=False) for text in ["Hm, ", "Yes."])
    message = chat(messages=[user("Go")], reply=before + end + after)["message"]
    assert (message["reasoning_content"], message["content"]) == ("Hm, ", "Yes.")
