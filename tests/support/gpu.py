"""The one rule for tests that need a GPU: they skip without one, and fail if it is broken."""

import dataclasses

import pytest

from support.serving import ATTENTION_ONLY, serve, write_small_model

TINY = dataclasses.replace(ATTENTION_ONLY, layers=1, hidden=64, feed_forward=64, head_dim=64)


def require_gpu(program, folder):
    """Passes only if the best tier that the hardware has compiles and passes its check."""
    with serve(program, write_small_model(folder, TINY), device="auto") as server:
        device = server.ask("/status")[1]["device"]
    if device["fallback"]:
        pytest.fail(f"the GPU is broken, and {device['tier']} stands in: {device['reason']}")
    if device["tier"] == "CPU":
        pytest.skip(device["reason"])
