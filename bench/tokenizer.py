"""Times our tokenizer and the `tokenizers` library in turn, on one thread. Run `make test` first.

.venv/bin/python bench/tokenizer.py FOLDER           # a folder that has a tokenizer.json
.venv/bin/python bench/tokenizer.py --train FOLDER   # writes one of Qwen3.5's size and pipeline
"""

import argparse
import os
import sys
import time
from pathlib import Path

from tokenizers import Tokenizer

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "tests"))
from support.text_oracle import call_tool, code_texts, script_texts, train  # noqa: E402

ROUNDS = 3
LEXICON_SIZE = 20_000  # words for each script: enough to fill a vocabulary of 248K


def compare(tool: Path, folder: Path, name: str, texts: list[str]) -> None:
    """Prints the best of each side's rounds. Every round starts from a fresh load."""
    loads: list[tuple[float, float]] = []
    encodes: list[tuple[float, float]] = []
    for _ in range(ROUNDS):
        answers = [answer.split() for answer in call_tool(tool, "time", folder, texts)]
        start = time.perf_counter()
        peer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        loaded = time.perf_counter()
        # The library's quickest call, which works out no offsets.
        encodings = peer.encode_batch_fast(texts, add_special_tokens=False)
        encodes.append((sum(float(a[2]) for a in answers), time.perf_counter() - loaded))
        loads.append((float(answers[0][0]), loaded - start))
        assert [len(e) for e in encodings] == [int(a[3]) for a in answers]
    megabytes = sum(len(text.encode()) for text in texts) / 1e6
    ours, theirs = map(min, zip(*encodes, strict=True))
    our_load, their_load = map(min, zip(*loads, strict=True))
    print(
        f"{name}, {megabytes:.1f} MB: {megabytes / ours:.1f} MB/s against {megabytes / theirs:.1f},"
        f" {theirs / ours:.1f} times; {peer.get_vocab_size()} tokens load in {our_load:.2f} s"
        f" against {their_load:.2f}, into {int(answers[0][1]) / 2**20:.1f} MiB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--train", action="store_true")
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    arguments = parser.parse_args()
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    folder: Path = arguments.folder
    if arguments.train:
        folder.mkdir(parents=True)
        texts = code_texts(2_000_000, seed=2) + script_texts(8_000_000, 2, LEXICON_SIZE)
        train("qwen35", texts, 248_044).save(str(folder / "tokenizer.json"))
        return
    tool = arguments.build / "tokenizer_tool"
    compare(tool, folder, "code", code_texts(2_000_000, seed=1))
    compare(tool, folder, "mixed scripts", script_texts(2_000_000, 1, LEXICON_SIZE))


if __name__ == "__main__":
    main()
