"""Scaled RoPE, and layers without RoPE, against transformers."""

import pytest

from support.model_conversion import YARN, YARN_IN_GGUF, to_gguf
from support.model_oracle import (
    DEVICES,
    FLOAT32,
    HALF_CACHE,
    ROUNDED_ACTIVATIONS,
    TOKENS,
    Oracle,
    edit_config,
    error,
    oracle_for,
)

LIMITS = {"reference": FLOAT32, "cpu": HALF_CACHE, "gpu": ROUNDED_ACTIVATIONS}
SHORT = TOKENS[:16]


def assert_agrees(probe, path, oracle, device="reference", tokens=SHORT):
    found = error(probe.logits(path, device, tokens), oracle.logits(tokens))
    print(f"error {found:.2g}")
    assert found < LIMITS[device]


def assert_stands_out(probe, path, oracle):
    found = error(probe.logits(path, "cpu"), oracle.expected)
    print(f"error {found:.2g}")
    assert found > ROUNDED_ACTIVATIONS


# In a hybrid only a quarter of each head takes the attention factor, and in SmolLM3 some layers.
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ["hybrid1", "smollm3"])
def test_yarn(probe, tmp_path, name, device):
    oracle = Oracle(name, YARN)
    assert_agrees(probe, oracle.save(tmp_path), oracle, device, TOKENS)


@pytest.mark.parametrize(
    "scaling",
    [
        YARN | {"attention_factor": 0.8},
        YARN | {"mscale": 2.0, "mscale_all_dim": 0.5},
        YARN | {"beta_fast": 8.0, "beta_slow": 2.0, "truncate": False},
        YARN | {"factor": None, "attention_factor": None, "beta_fast": None},
        {"rope_type": "yarn", "factor": 32.0},
        {"rope_type": "linear", "factor": 4.0},
    ],
    ids=str,
)
def test_scaling_in_the_older_spelling(probe, tmp_path, scaling):
    oracle = Oracle("qwen2", scaling)
    older = {"type" if key == "rope_type" else key: value for key, value in scaling.items()}
    changes = {"rope_parameters": None, "rope_scaling": older, "rope_theta": oracle.shape.theta}
    edit_config(oracle.save(tmp_path), lambda config: config.update(changes))
    assert_agrees(probe, tmp_path, oracle)


@pytest.mark.parametrize(
    ("name", "scaling", "settings"),
    [
        ("hybrid1", YARN, YARN_IN_GGUF),
        (
            "smollm3",
            YARN | {"attention_factor": 0.8, "beta_fast": 8.0, "beta_slow": 2.0},
            YARN_IN_GGUF
            | {
                "rope.scaling.yarn_attn_factor": 0.8,
                "rope.scaling.yarn_beta_fast": 8.0,
                "rope.scaling.yarn_beta_slow": 2.0,
            },
        ),
        ("qwen2", {"rope_type": "linear", "factor": 4.0}, {"rope.scale_linear": 4.0}),
    ],
)
def test_scaling_in_gguf(probe, tmp_path, name, scaling, settings):
    oracle = Oracle(name, scaling)
    assert_agrees(probe, to_gguf(tmp_path / "m.gguf", oracle, settings=settings), oracle)


@pytest.mark.parametrize(
    "fault",
    [{"attention_factor": 1.0}, {"factor": 1.0, "attention_factor": 1.1386}],
    ids=["no attention factor", "no slowing"],
)
def test_a_fault_in_yarn_exceeds_every_tolerance(probe, tmp_path, fault):
    oracle = Oracle("qwen3", YARN)
    edit_config(oracle.save(tmp_path), lambda config: config["rope_parameters"].update(fault))
    assert_stands_out(probe, tmp_path, oracle)


@pytest.mark.parametrize(
    "changes",
    [
        {"no_rope_layers": [0, 1, 0, 0, 1, 1, 1, 1]},
        {"no_rope_layers": None, "no_rope_layer_interval": 3},
    ],
    ids=str,
)
def test_the_file_says_which_layers_rotate(probe, tmp_path, changes):
    oracle = Oracle("smollm3", **changes)
    edit_config(oracle.save(tmp_path), lambda config: config.update(changes))
    assert_agrees(probe, tmp_path, oracle)


@pytest.mark.parametrize(
    "rotating",
    [[1] * 8, [0, 0, 0, 1] * 2, [0, 1, 1, 1] * 2],
    ids=["every layer rotates", "the list inverted", "counted from the first layer"],
)
def test_a_fault_in_the_layers_that_rotate_exceeds_every_tolerance(probe, tmp_path, rotating):
    oracle = oracle_for("smollm3")
    edit_config(oracle.save(tmp_path), lambda config: config.update(no_rope_layers=rotating))
    assert_stands_out(probe, tmp_path, oracle)


@pytest.mark.parametrize("rotating", [[1, 0], [2] * 8, "1"])
def test_a_bad_list_of_layers_is_named(probe, tmp_path, rotating):
    folder = oracle_for("smollm3").save(tmp_path)
    edit_config(folder, lambda config: config.update(no_rope_layers=rotating))
    assert "no_rope_layers should list 0 or 1" in probe.refusal(folder)
