"""Published templates, against transformers' renderer and tokenizer."""

from itertools import product

import pytest

from chat.conversations import SPELLINGS, TOOLS, WRITTEN, Generator, assistant, call, system, user
from support.chat_probe import PUBLISHED, running_probe


def requests(count, spellings):
    written = product(WRITTEN, [None, TOOLS], [{}, {"enable_thinking": False}])
    for messages, tools, kwargs in written:
        if spellings or not any(word in str(messages) for word in SPELLINGS):
            yield {"messages": messages, "tools": tools, "kwargs": kwargs, "ending": "reply"}
    generator = Generator(seed=7, spellings=spellings)
    for _ in range(count):
        yield generator.request()


def transformers_text(tokenizer, template, request):
    """The text, or the error."""
    try:
        return tokenizer.apply_chat_template(
            request["messages"],
            tools=request["tools"],
            chat_template=template,
            add_generation_prompt=request["ending"] == "reply",
            continue_final_message=request["ending"] == "continue",
            tokenize=False,
            **request["kwargs"],
        )
    except Exception as error:  # a template can raise nearly any of Python's errors
        return error


def check_engine(jinja, tokenizer, template):
    from jinja2 import TemplateError

    for request in requests(100, spellings=True):
        variables = {
            "messages": [
                {key: value for key, value in message.items() if value is not None}
                for message in request["messages"]
            ],
            "tools": request["tools"],
            "add_generation_prompt": request["ending"] == "reply",
            "bos_token": tokenizer.bos_token,
            **request["kwargs"],
        }
        answer = jinja(template=template, variables=variables)
        expected = transformers_text(tokenizer, template, request)
        if isinstance(expected, str):
            assert answer.get("text") == expected, (request, answer)
        elif type(expected) is TemplateError:  # the template's own raise_exception()
            assert answer.get("error") == str(expected), request
        else:
            assert "error" in answer, request


def numbered(request):
    """The request with a mark for each message: its text or, if it has calls, their names. Text
    beside calls gets a mark of its own."""
    messages = [
        {
            **message,
            "content": message["content"] and f"@{i}:",
            "tool_calls": [call(each["id"], f"@{i}.") for each in message["tool_calls"]],
        }
        if "tool_calls" in message
        else {**message, "content": f"@{i}."}
        for i, message in enumerate(request["messages"])
    ]
    return {**request, "messages": messages}


def shows_everything(text, request):
    marks = [f"@{i}." for i in range(len(request["messages"]))]
    marks += [message["content"] or "" for message in request["messages"]]
    marks += [tool["function"]["name"] for tool in request["tools"] or []]
    return isinstance(text, str) and all(mark in text for mark in marks)


def check_format(chat, tokenizer, template):
    chat(template=template)
    exact = 0
    for request in requests(60, spellings=False):
        answer = chat(**request)
        expected = transformers_text(tokenizer, template, request)
        if "error" in answer:
            assert "Unexpected reasoning effort tireless" in answer["error"], request
            assert not isinstance(expected, str)
            continue
        assert answer["tokens"] == tokenizer.encode(answer["text"], add_special_tokens=False)
        assert answer["message_starts"] == sorted(answer["message_starts"]), request
        marked = numbered(request)
        assert shows_everything(chat(**marked)["text"], marked), request
        if shows_everything(transformers_text(tokenizer, template, marked), marked):
            assert answer["text"] == expected or not isinstance(expected, str), request
            exact += answer["text"] == expected
    assert exact >= 20


def test_every_published_template_is_listed(shared_data):
    assert sorted(PUBLISHED) == sorted(path.stem for path in (shared_data / "templates").iterdir())


@pytest.mark.parametrize("name", PUBLISHED)
def test_the_engine_gives_transformers_bytes_and_errors(jinja, reference, published, name):
    check_engine(jinja, reference, published(name))


@pytest.mark.parametrize("name", PUBLISHED)
def test_the_format_serves_everything_and_keeps_what_works(chat, reference, published, name):
    check_format(chat, reference, published(name))


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_last_message_is_continued_as_in_transformers(chat, reference, published, name):
    chat(template=published(name))
    for text in ["The answer is", "{\n  ", "é "]:
        messages = [system("Rules."), user("Hi"), assistant(text, reasoning="Hm.")]
        request = {"messages": messages, "tools": None, "kwargs": {}, "ending": "continue"}
        assert chat(**request)["text"] == transformers_text(reference, published(name), request)


def test_the_real_models_template_and_vocabulary(jinja, built, real_model):
    from transformers import PreTrainedTokenizerFast

    tokenizer = PreTrainedTokenizerFast.from_pretrained(real_model)
    check_engine(jinja, tokenizer, tokenizer.chat_template)
    with running_probe(built("chat_probe"), "format", real_model) as chat:
        check_format(chat, tokenizer, tokenizer.chat_template)
