"""Which template prompts a model, and how the server says so."""

import subprocess

import pytest

from bench import model_files
from bench.random_model import write_random_model
from chat.conversations import TOOLS, assistant, call, result, system, user
from support.serving import ATTENTION_ONLY, HYBRID, PATIENCE, serve, write_small_model

HISTORY = [
    system("Rules."),
    user("Go"),
    assistant("So.", call("a", "read", path="é"), call("b", "edit", parts=[1]), reasoning="Hm."),
    result("a", "A."),
    result("b", "B."),
]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_small_model(tmp_path_factory.mktemp("models") / "small")


@pytest.mark.parametrize(
    ("shape", "name", "tool_format"),
    [(HYBRID, "Qwen3.6", "xml"), (ATTENTION_ONLY, "Qwen3", "json")],
)
def test_a_gguf_with_no_template_gets_its_familys(
    built, tmp_path, monkeypatch, request, shape, name, tool_format
):
    monkeypatch.setattr(model_files, "TEMPLATE", "")
    write_random_model(tmp_path / "bare.gguf", shape, "q4_0")
    with serve(built("tokspur"), tmp_path / "bare.gguf") as server:
        assert "chat template: the model has none" in server.log
        chat = server.ask("/status")[1]["chat"]
        assert (chat["template"], chat["tool_format"]) == ("family", tool_format)
        assert server.chat(HISTORY, tools=TOOLS, max_tokens=1)["choices"]
        quick = {"enable_thinking": False}
        prompt = server.post("/apply-template", messages=HISTORY, chat_template_kwargs=quick)

    from transformers.utils.chat_template_utils import render_jinja_template

    published = request.getfixturevalue("shared_data") / "templates" / f"{name}.jinja"
    expected, _ = render_jinja_template(
        [HISTORY], chat_template=published.read_text(), add_generation_prompt=True, **quick
    )
    assert [prompt["prompt"]] == expected


def test_the_flag_replaces_the_template_and_a_fallback_is_named(built, model, tmp_path):
    with serve(built("tokspur"), model) as server:
        assert "tool format: json, as the template has it" in server.log
        assert not server.ask("/status")[1]["chat"]["tool_format_is_fallback"]

    (tmp_path / "own.jinja").write_text("\ufeff{% for m in messages %}{{ m.content }}!{% endfor %}")
    with serve(built("tokspur"), model, "--chat-template", tmp_path / "own.jinja") as server:
        assert server.post("/apply-template", messages=[user("hi")]) == {"prompt": "hi!"}
        chat = server.ask("/status")[1]["chat"]
        assert (chat["template"], chat["tool_format_is_fallback"]) == ("flag", True)
        assert chat["sampling"]["not_thinking"]["temperature"] == 0.7
        assert "tool format: json, a fallback" in server.log
        assert "sampling: temperature 0.7, top-k 20, top-p 0.8" in server.log


@pytest.mark.parametrize("contents", [None, "", "{% if"])
def test_a_bad_template_given_by_flag_stops_the_start(built, model, tmp_path, contents):
    if contents is not None:
        (tmp_path / "own.jinja").write_text(contents)
    command = [
        built("tokspur"),
        "run",
        "-m",
        model,
        "--chat-template",
        tmp_path / "own.jinja",
        "hi",
    ]
    done = subprocess.run(command, input="", capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode != 0 and "own.jinja" in done.stderr
