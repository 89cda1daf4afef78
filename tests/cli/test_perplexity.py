"""bench --perplexity against transformers and llama.cpp."""

import json
import re
import subprocess

import numpy as np
import pytest
import torch
from tokenizers import Tokenizer

from bench.vocabulary import Vocabulary
from support.model_conversion import to_gguf
from support.model_oracle import oracle_for
from support.serving import PATIENCE

TEXT = "".join(f"Line {n} says <|im_end|>, café and {n * n}.\n" for n in range(18)).strip()


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = oracle_for("qwen3").save(tmp_path_factory.mktemp("model"))
    Vocabulary(512).write_json(folder)
    return folder


@pytest.fixture
def bench(built, tmp_path):
    def run(model, contents, *flags):
        (tmp_path / "a text").write_bytes(contents)
        command = [built("tokspur"), "bench", "-m", model, "--device", "cpu", "--threads", "1"]
        return subprocess.run(
            [*command, "--perplexity", "~/a text", *flags],
            env={"HOME": tmp_path},
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )

    return run


# Several windows; a window of several chunks; a text that is shorter than the window.
@pytest.mark.parametrize("window", [101, 300, 4000])
def test_it_equals_transformers(bench, model, window):
    tokenizer = Tokenizer.from_file(str(model / "tokenizer.json"))
    tokenizer.encode_special_tokens = True
    tokens = tokenizer.encode(TEXT).ids
    size = min(window, len(tokens))
    losses = []
    for part in np.reshape(tokens[: len(tokens) // size * size], (-1, size)).tolist():
        logs = torch.tensor(oracle_for("qwen3").logits(part)).log_softmax(1)
        losses += [-float(logs[at, part[at + 1]]) for at in range(size // 2, size - 1)]

    done = bench(model, TEXT.encode("utf-8-sig"), "--window", str(window), "--json")
    report = json.loads(done.stdout)
    assert (report["tokens"], report["scored_tokens"]) == (len(tokens), len(losses))
    assert report["perplexity"] == pytest.approx(np.exp(np.mean(losses)), rel=0.002)
    spread = np.std(losses, ddof=1) / np.sqrt(len(losses))
    assert report["standard_error"] == pytest.approx(report["perplexity"] * spread, rel=0.002)


def estimate_in(text):
    found = re.search(r"([\d.]+) \+/- ([\d.]+)\n", text)
    return found and [float(figure) for figure in found.groups()]


def llama_cpp_estimate(command):
    """It exits without waiting for its logging thread, so a busy machine loses its last lines."""
    for _ in range(30):
        done = subprocess.run(command, capture_output=True, errors="replace", check=True)
        if estimate := estimate_in(done.stdout + done.stderr):
            return estimate
    pytest.fail(f"llama-perplexity never gave its estimate:\n{done.stderr[-2000:]}")


def test_it_is_comparable_with_llama_cpps(bench, installed, tmp_path):
    pytest.importorskip("gguf")
    path = to_gguf(tmp_path / "m.gguf", oracle_for("qwen2"))
    ours = bench(path, TEXT.encode(), "--window", "128").stdout
    options = "-m", path, "-f", tmp_path / "a text", "-c", "128", "-t", "1", "-dev", "none"
    want = llama_cpp_estimate([installed("llama-perplexity"), *options])
    assert estimate_in(ours) == pytest.approx(want, rel=0.002)


@pytest.mark.parametrize(
    ("contents", "flags", "cause"),
    [
        (b"", [], "a text: it has 0 tokens"),
        (TEXT.encode("utf-16"), [], "a text: not UTF-8 text"),
        (b"1" * 5000, ["--window", "5000"], "--window 5000 is more than the context of 4096"),
        (b"1" * 600, ["--context", "100"], "--window 512 is more than the context of 100"),
        (b"1" * 600, ["--decode", "4"], "excludes"),
    ],
    ids=["empty", "UTF-16", "window", "context", "timing"],
)
def test_a_mistake_is_named(bench, model, contents, flags, cause):
    done = bench(model, contents, *flags)
    assert done.returncode in (1, 2)
    assert cause in done.stderr
