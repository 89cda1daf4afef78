"""The template language, against jinja2 as transformers sets it up."""

import random
from pathlib import Path

import pytest

VARIABLES = {
    "s": "héllo wörld🦀",
    "n": [1, 2, 3],
    "d": {"b": 2, "C": 1, "a": 3},
    "huge": 10**30,
    "wide": {f"k{i}": i for i in range(40)},
    "schema": {"items": {"type": "string"}, "pop": 1},
    "people": [
        {"name": "Cy", "age": 41, "pets": ["cat"]},
        {"name": "al", "age": 30, "pets": []},
        {"name": "Bo", "age": 30},
    ],
}
LINES = Path(__file__).with_name("snippets.txt").read_text(encoding="utf-8").split("\n")
SNIPPETS = {
    f"line{number}": line.replace("⏎", "\n").replace("␍", "\r")
    for number, line in enumerate(LINES, 1)
    if line and not line.startswith("#")
}


def jinja2_text(template):
    """None if it fails."""
    from transformers.utils.chat_template_utils import render_jinja_template

    try:
        return render_jinja_template([[]], chat_template=template, **VARIABLES)[0][0]
    except Exception:  # a template can raise nearly any of Python's errors
        return None


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
@pytest.mark.parametrize("name", SNIPPETS)
def test_snippet_renders_as_in_jinja2(jinja, name):
    template = SNIPPETS[name].removeprefix("! ")
    expected = jinja2_text(template)
    assert (expected is None) == SNIPPETS[name].startswith("! ")
    answer = jinja(template=template, variables=VARIABLES)
    assert answer.get("text") == expected, answer


def test_white_space_control_in_random_layouts(jinja):
    rng = random.Random(1)
    tags = [("{%", " set x = 1 ", "%}"), ("{{", " 1 ", "}}"), ("{#", " c ", "#}")]
    for _ in range(400):
        template = ""
        for _ in range(rng.randrange(1, 5)):
            opening, inside, closing = rng.choice(tags)
            template += "".join(rng.choices([" ", "\n", "\t", "a", "\r\n"], k=rng.randrange(4)))
            template += opening + rng.choice(["", "", "-", "+"]) + inside
            template += rng.choice(["", "", "-", "+"]) + closing + rng.choice(["", "\n", " \n"])
        assert jinja(template=template, variables={}).get("text") == jinja2_text(template), template


def test_random_slices(jinja):
    rng = random.Random(2)
    bounds = ["", "", *map(str, range(-14, 15))]
    slices = [f"[{':'.join(rng.choices(bounds, k=2))}:{rng.choice('123')}]" for _ in range(150)]
    slices += [text[:-2] + "-" + text[-2:] for text in slices]
    template = "".join(f"{{{{ s{text} }}}}{{{{ n{text} }}}}\n" for text in slices)
    assert jinja(template=template, variables=VARIABLES)["text"] == jinja2_text(template)


@pytest.mark.parametrize(
    ("expression", "quoted"),
    [
        ("'<' + x + '>' ~ x", [" a-é\n", " a-é\n"]),
        ("('<' + x + '>')[:3]", [" a"]),
        ("('<' + x)[::-1]", ["\né-a "]),
        ("(x + ' b ') | trim", ["a-é\n"]),
        ("(x + '-b').split('-') | join('+')", [" a", "é\n"]),
        ("x.replace('-', '+')", [" a", "é\n"]),
        ("'a-b'.replace('-', x)", [" a-é\n"]),
        ("x.join(['1', '2'])", [" a-é\n"]),
        ("x.splitlines()[0] | upper", [" A-É"]),
        ("x.partition('-')", [" a", "-", "é\\n"]),
        ("{'k': x + '!'} | tojson", [" a-é\\n"]),
        ("keyed | tojson(indent=1)", ["key", "value"]),
        ("[x] | string", [" a-é\\n"]),
        ("'<%s>' % x", [" a-é\n"]),
        ("'<{}>'.format(x)", [" a-é\n"]),
        ("x | indent(2, true)", [" a-é"]),
        ("x | e", [" a-é\n"]),
        ("x | list | select('ne', 'a') | join('.')", [" ", "-", "é", "\n"]),
        ("strftime_now(x)", [" a-é\n"]),
        ("wrapped(x) * 2", [" a-é\n", " a-é\n"]),
    ],
)
def test_request_text_is_followed_through(jinja, expression, quoted):
    macro = "{% macro wrapped(v) %}{% set t %}<{{ v }}>{% endset %}{{ t }}{% endmacro %}"
    variables = {"x": " a-é\n", "keyed": {"key": "value"}}
    assert jinja(template=f"{macro}{{{{ {expression} }}}}", variables=variables)["quoted"] == quoted


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{% include 'a' %}", "the tag 'include' is not supported"),
        ("{% for x in n recursive %}{% endfor %}", "recursive loops are not supported"),
        ("{{ s | wordwrap }}", "the filter 'wordwrap' is not supported"),
        ("{{ n | map('urlize') | list }}", "the filter 'urlize' is not supported"),
        ("{{ s is escaped }}", "the test 'escaped' is not supported"),
        ("{{ s.zfill(3) }}", "cannot call the undefined 'zfill'"),
        ("{{ range(*n) }}", "'*' before an argument is not supported"),
        ("{{ 2 ** 64 }}", "integers beyond 64 bits are not supported"),
        ("{{ n | select }}", "printing a generator is not supported"),
        ("{{ 'a' + d.absent }}", "cannot apply + to a string and the undefined 'absent'"),
    ],
)
def test_errors_name_the_construct_and_the_line(jinja, template, message):
    answer = jinja(template="one\r\n{# two\n #}" + template + "\nfour", variables=VARIABLES)
    assert answer["error"] == f"line 3: {message}"


def repeating(start, step):
    loop = f"{{% for i in range(9999) %}}{{% set ns.a = {step} %}}{{% endfor %}}"
    return f"{{% set ns = namespace(a={start}) %}}{loop}"


RUNAWAYS = {
    "parentheses": ("{{ " + "(" * 5000 + "1" + ")" * 5000 + " }}", "too deep"),
    "signs": ("{{ " + "not " * 5000 + "1 }}", "too deep"),
    "filters": ("{{ 1" + "|abs" * 5000 + " }}", "too deep"),
    "blocks": ("{% if 1 %}" * 5000, "too deep"),
    "recursion": ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "too deep"),
    "conditions": (
        "{% macro m() %}{% for x in n if m() %}{% endfor %}{% endmacro %}{{ m() }}",
        "too deep",
    ),
    "nested lists": (repeating("[]", "[ns.a]"), "too deeply"),
    "doubled lists": (repeating("[]", "[ns.a, ns.a]"), "larger than 128.0 MiB"),
    "doubled strings": (repeating("'ab'", "ns.a + ns.a"), "longer than 128.0 MiB"),
    "repetition": ("{{ 'a' * 10 ** 12 }}", "larger than 128.0 MiB"),
    "loops": ("{% set r = range(9999) %}" + "{% for i in r %}" * 3 + "{% endfor %}" * 3, "steps"),
}


@pytest.mark.parametrize("name", RUNAWAYS)
def test_runaway_templates_are_stopped(jinja, name):
    template, message = RUNAWAYS[name]
    assert message in jinja(template=template, variables=VARIABLES)["error"]


def test_damaged_templates_render_or_name_a_line(jinja):
    rng = random.Random(3)
    sources = [text for text in SNIPPETS.values() if "**" not in text]
    for _ in range(3000):
        first, second = rng.choices(sources, k=2)
        cut, start = rng.randrange(len(first)), rng.randrange(len(second))
        template = first[:cut] + second[start : start + rng.randrange(6)] + first[cut + 2 :]
        answer = jinja(template=template, variables=VARIABLES)
        assert "text" in answer or answer["error"].startswith(("line ", "No")), template
