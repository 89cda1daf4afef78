"""From a model's files to its template, end tokens and sampling defaults."""

import json

import pytest

from bench.random_model import write_random_model
from support.serving import HYBRID, serve, user, write_small_model

PLAIN = "{% for message in messages %}{{ message.content }}!{% endfor %}"
NAMED = [{"name": "tool_use", "template": "other"}, {"name": "default", "template": PLAIN}]


@pytest.fixture
def model(tmp_path):
    """Without a template."""
    folder = write_small_model(tmp_path / "small model")
    (folder / "chat_template.jinja").unlink()
    (folder / "tokenizer_config.json").write_text('{"chat_template": null}')
    return folder


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("chat_template.jinja", "\ufeff" + PLAIN),
        ("tokenizer_config.json", json.dumps({"chat_template": PLAIN})),
        ("tokenizer_config.json", json.dumps({"chat_template": NAMED})),
        ("chat_template.json", json.dumps({"chat_template": PLAIN})),
    ],
    ids=["jinja", "string", "list", "json"],
)
def test_each_place_for_a_template(built, model, name, contents):
    (model / name).write_text(contents)
    with serve(built("tokspur"), model) as server:
        assert server.post("/apply-template", messages=[user("hi")]) == {"prompt": "hi!"}


@pytest.mark.parametrize(
    ("template", "cause"),
    [(None, "no chat template"), ("", "no chat template"), ("{% if", ".jinja")],
)
def test_without_a_usable_template_completions_are_served(built, model, template, cause):
    (model / "tokenizer_config.json").write_text('{"eos_token": "<|endoftext|>"}')  # a base model
    if template is not None:
        (model / "chat_template.jinja").write_text(template)
    with serve(built("tokspur"), model) as server:
        status, reply = server.ask("/v1/chat/completions", {"messages": [user("hi")]})
        assert status == 400
        assert cause in reply["error"]["message"]
        assert server.post("/v1/completions", prompt="hi", max_tokens=1)["choices"]


def test_a_gguf_file_has_its_tokenizer_template_and_end_token(built, tmp_path):
    write_random_model(tmp_path / "small.gguf", HYBRID, "q4_0")
    with serve(built("tokspur"), tmp_path / "small.gguf") as server:
        (end,) = server.tokenize("<|im_end|>")
        (choice,) = server.chat([user("hi")], logit_bias={end: 100})["choices"]
    assert (choice["message"]["content"], choice["finish_reason"]) == ("", "stop")


def test_the_files_set_the_defaults_and_each_field_overrides_them(built, model):
    settings = {"top_k": 1, "temperature": 1.0, "eos_token_id": [ord("Z")]}
    (model / "generation_config.json").write_text(json.dumps(settings))
    with serve(built("tokspur"), model) as server:

        def text(**fields):
            reply = server.post("/v1/completions", prompt="hi", max_tokens=12, seed=1, **fields)
            return reply["choices"][0]["text"]

        greedy = text(temperature=0, top_k=0)
        assert text() == text(top_k=0, top_p=0) == text(top_k=0, min_p=1) == greedy != text(top_k=0)
        assert text(logit_bias={ord("Z"): 100}) == ""
        favoured = {"logit_bias": {ord("A"): 12}}
        assert text(**favoured) == "A" * 12 != text(**favoured, frequency_penalty=2)
