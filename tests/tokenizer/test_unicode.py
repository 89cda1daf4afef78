"""Character classes, splitting and NFC, against `tokenizers` and Unicode's own test."""

import bz2
import random
import unicodedata
from pathlib import Path

import pytest
from tokenizers import Regex, normalizers, pre_tokenizers

from support.text_oracle import PIPELINES, fuzz_texts, pre_tokenizer, unpack_integers

EVERY_CHARACTER = "".join(chr(code) for code in range(0x110000) if not 0xD800 <= code < 0xE000)


@pytest.fixture(scope="module")
def normalization_test():
    path = Path("/usr/share/unicode/NormalizationTest.txt.bz2")
    if not path.exists():
        pytest.skip(f"{path} is absent: it comes with Debian's unicode-data")
    lines = bz2.decompress(path.read_bytes()).decode().splitlines()
    return [
        ["".join(chr(int(code, 16)) for code in field.split()) for field in line.split(";")[:5]]
        for line in lines
        if line and line[0] not in "#@"
    ]


def test_every_character_has_the_class_that_tokenizers_gives_it(tool):
    classes = tool("classes", "", [EVERY_CHARACTER])[0].decode()

    def ours(letters):
        return {c for c, letter in zip(EVERY_CHARACTER, classes, strict=True) if letter in letters}

    for letter, pattern in {"L": r"\p{L}", "M": r"\p{M}", "N": r"\p{N}", "S": r"\s"}.items():
        theirs = normalizers.Replace(Regex(f"[^{pattern}]+"), "").normalize_str(EVERY_CHARACTER)
        assert ours(letter) == set(theirs), pattern
    pieces = pre_tokenizers.Digits(individual_digits=True).pre_tokenize_str(
        "x".join(EVERY_CHARACTER)
    )
    assert ours("Nn") == {piece for piece, _ in pieces if len(piece) == 1} - {"x"}


@pytest.mark.parametrize("pipeline", PIPELINES)
def test_pieces_are_those_of_the_regular_expression(tool, pipeline):
    texts = fuzz_texts(10000, seed=1)
    oracle = pre_tokenizer(pipeline)
    for text, sizes in zip(texts, tool("split", pipeline, texts), strict=True):
        expected = [len(piece) for piece, _ in oracle.pre_tokenize_str(text)]
        assert unpack_integers(sizes) == expected, ascii(text)


def test_nfc_passes_unicodes_normalization_test(tool, normalization_test):
    assert len(normalization_test) > 18000
    results = iter(tool("nfc", "16", [column for row in normalization_test for column in row]))
    for _, nfc, _, nfkc, _ in normalization_test:
        assert [next(results).decode() for _ in range(5)] == [nfc, nfc, nfc, nfkc, nfkc]
    # The file's second rule: a character that it does not list by itself is unchanged.
    listed = {row[0] for row in normalization_test}
    unlisted = "\0".join(c for c in EVERY_CHARACTER if c not in listed)
    assert tool("nfc", "16", [unlisted]) == [unlisted.encode()]


def test_nfc_of_unicode_9_is_that_of_tokenizers(tool):
    # Between two marks, a character shows whether it has a combining class, and so can move.
    assigned = EVERY_CHARACTER[:0x30000]
    texts = [
        "".join(f"a\u0345{c}\u0334" for c in assigned[i : i + 64]) for i in range(0, 0x30000, 64)
    ]
    active = [
        c for c in assigned if unicodedata.combining(c) or unicodedata.normalize("NFD", c) != c
    ]
    texts += [unicodedata.normalize("NFD", c) for c in active]
    rng = random.Random(2)
    marks = [c for c in active if unicodedata.combining(c)]
    pools = [active, marks, "aeouAαωи\u1100\u1161\u11a8\uac00", [*map(chr, range(0x300, 0x346))]]
    texts += ["".join(rng.choice(rng.choice(pools)) for _ in range(6)) for _ in range(20000)]
    for text, result in zip(texts, tool("nfc", "9", texts), strict=True):
        assert result.decode() == normalizers.NFC().normalize_str(text), ascii(text)


def test_decoding_replaces_bad_bytes_as_python_does(tool):
    rng = random.Random(3)
    alphabet = b"x\x80\x8f\x90\x9f\xa0\xbf\xc0\xc2\xdf\xe0\xe1\xed\xef\xf0\xf1\xf4\xf5\xff"
    samples = [bytes(rng.choices(alphabet, k=rng.randrange(8))) for _ in range(20000)]
    assert tool("repair", "", samples) == [s.decode(errors="replace").encode() for s in samples]
