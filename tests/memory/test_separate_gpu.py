"""A separate GPU's ledger against what nvidia-smi says. Needs the GPU to itself."""

import dataclasses
import os
import random
import subprocess
import threading
import time

import pytest

from support.serving import HYBRID, serve, user, write_small_model

MIB = 1 << 20
CEILING = 1536 * MIB
# States of 6 MiB and pages of 1 MiB, so that the pool has both to place.
SHAPE = dataclasses.replace(HYBRID, layers=8, query_heads=16, kv_heads=16, value_heads=16)


@pytest.mark.usefixtures("working_gpu")
def test_the_ledger_matches_the_gpus_own_figure_over_1000_mixed_turns(built, installed, tmp_path):
    query = [installed("nvidia-smi"), "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    if "PYTEST_XDIST_WORKER" in os.environ:
        pytest.skip("other tests would use the GPU meanwhile: run this file by itself")

    def in_use():
        return int(subprocess.check_output([*query, "--id=0"])) * MIB

    model = write_small_model(tmp_path / "model", SHAPE)
    others, samples, gaps = in_use(), [], []
    rng = random.Random(1)
    with serve(built("tokspur"), model, "--max-memory", str(CEILING), device="gpu") as server:

        def watch():
            while server.process.poll() is None:
                samples.append(in_use() - others)

        threading.Thread(target=watch, daemon=True).start()
        histories = [[]]
        for turn in range(1000):
            history = rng.choice(histories[-20:])
            history = [*history[: rng.randrange(12)], user(f"{turn} " * rng.randrange(1, 200))]
            reply = server.chat(history, max_tokens=3)
            histories.append([*history, reply["choices"][0]["message"]])
            if turn % 200 == 199:
                time.sleep(1.5)  # for idle work, and the next measurement
                ledger, real = server.ask("/status")[1]["memory"]["gpu"], in_use() - others
                print(f"ledger {ledger['used_bytes'] // MIB}, GPU {real // MIB} MiB:", ledger)
                gaps.append(abs(ledger["used_bytes"] - real) - real / 20)
        # The whole context must fit, with the pool as those turns have left it.
        context = int(server.wait_for_log(r"context (\d+)")[1])
        server.post("/v1/completions", prompt=[5] * (context - 20), max_tokens=9)
        assert server.ask("/status")[1]["cache"]["evictions"] > 100
    print(f"peak {max(samples) // MIB} of {CEILING // MIB} MiB, in {len(samples)} samples")
    assert max(gaps) < 32 * MIB
    assert max(samples) <= CEILING
