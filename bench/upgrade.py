"""Checks that one build goes on from the disk cache of another, with the very answers of a cold
run. Needs numpy.

    python3 -m bench.upgrade EARLIER/tokspur build/tokspur --device gpu

It exits with 1 if nothing is restored, or if an answer differs. The second means that a back end's
rounding has changed, and that its numerics() must change too.
"""

import argparse
import sys
import tempfile
from pathlib import Path
from typing import Any

from bench.random_model import write_random_model
from bench.shapes import Shape

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))
from support.serving import reused, serve

SHAPE = Shape("qwen3_5", 512, 4, 4, 2, 128, 1024, 1024, False, 1e6, 8192, 2, 4)
LAYOUTS = ("mlx", "q4_0", "q8_0", "q4_k_m")
STORED = [7 * i % 900 for i in range(300)]


def answer(program: str, model: Path, device: str, prompt: list[int], *flags: str) -> Any:
    with serve(program, model, *flags, device=device) as server:
        reply = server.post("/v1/completions", prompt=prompt, max_tokens=1, logprobs=5, seed=0)
        server.process.terminate()
        server.process.wait()
    return reply


def carries_over(earlier: str, later: str, device: str, layout: str, kv_bits: str) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "model" if layout == "mlx" else "model.gguf")
        write_random_model(model, SHAPE, layout)
        flags = ("--kv-bits", kv_bits)
        cached = (*flags, "--cache-dir", folder)
        answer(earlier, model, device, STORED, *cached)
        warm = answer(later, model, device, STORED * 2, *cached)
        cold = answer(later, model, device, STORED * 2, *flags)
    same = bool(warm["choices"] == cold["choices"])
    verdict = "the same answer" if same else "ANOTHER ANSWER"
    print(f"{layout}, {kv_bits}-bit KV: {reused(warm)} of {len(STORED)} tokens restored, {verdict}")
    return same and reused(warm) >= len(STORED) - 1


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("earlier")
    parser.add_argument("later")
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu")
    given = parser.parse_args()
    cases = [*((layout, "16") for layout in LAYOUTS), ("mlx", "8")]
    results = [carries_over(given.earlier, given.later, given.device, *case) for case in cases]
    sys.exit(int(not all(results)))


if __name__ == "__main__":
    main()
