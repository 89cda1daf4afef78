from pathlib import Path

import pytest

from support.chat_probe import running_probe, write_vocabulary


@pytest.fixture(scope="session")
def jinja(built):
    with running_probe(built("chat_probe"), "jinja") as ask:
        yield ask


@pytest.fixture(scope="session")
def vocabulary(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chat_vocabulary")
    sources = sorted(Path(__file__).parent.glob("*.py"))
    write_vocabulary(folder, [source.read_text(encoding="utf-8") for source in sources])
    return folder


@pytest.fixture(scope="session")
def reference(vocabulary):
    """transformers' tokenizer, with its renderer."""
    from transformers import PreTrainedTokenizerFast

    return PreTrainedTokenizerFast.from_pretrained(vocabulary)


@pytest.fixture(scope="session")
def chat(built, vocabulary):
    """chat(template=...) picks the template, and chat(messages=...) renders with it."""
    with running_probe(built("chat_probe"), "format", vocabulary) as ask:
        yield ask


@pytest.fixture(scope="session")
def published(shared_data):
    """published("Qwen3") is that model's template."""
    return lambda name: (shared_data / "templates" / f"{name}.jinja").read_text(encoding="utf-8")
