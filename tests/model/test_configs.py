"""What config.json may say, and how the rest is refused."""

import json
import shutil

import pytest

from bench.random_model import write_random_model
from support.model_oracle import SHAPES


@pytest.fixture
def with_config(tmp_path):
    """with_config(config) is a small hybrid's folder with that configuration."""

    def write(config):
        (tmp_path / "config.json").write_text(json.dumps(config))
        return tmp_path

    write_random_model(tmp_path, SHAPES["hybrid2"], "mlx")
    write.original = json.loads((tmp_path / "config.json").read_text())
    return write


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"num_experts": 256}, "mixture-of-experts"),
        ({"rope_parameters": {"rope_type": "yarn", "factor": 4}}, "'yarn'"),
        ({"rope_scaling": {"type": "linear", "factor": 2}}, "'linear'"),
        ({"use_sliding_window": True, "sliding_window": 128}, "sliding-window"),
        ({"layer_types": ["sliding_attention"] * 8}, "'sliding_attention'"),
        ({"head_dim": 80}, "heads of size 80"),
        ({"linear_key_head_dim": 64}, "linear_key_head_dim is 64"),
        ({"linear_num_value_heads": 3}, "cannot share"),
        ({"hidden_act": "gelu"}, "'gelu'"),
        ({"hidden_size": "256"}, "hidden_size should be a number"),
        ({"vocab_size": None}, "vocab_size is missing"),
    ],
)
def test_an_unsupported_setting_is_named(probe, with_config, change, cause):
    config = with_config.original
    message = probe.refusal(with_config(config | {"text_config": config["text_config"] | change}))
    assert "config.json: " in message
    assert cause in message


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"model_type": "gemma4"}, "'gemma4'"),
        ({"quantization_config": {"quant_method": "fp8"}}, "'fp8'"),
        ({"quantization": {"mode": "mxfp4"}}, "'mxfp4'"),
    ],
)
def test_an_unsupported_kind_of_model_is_named(probe, with_config, change, cause):
    assert cause in probe.refusal(with_config(with_config.original | change))


def test_any_value_in_any_field_is_served_or_refused(probe, with_config):
    config = with_config.original
    for key in config["text_config"]:
        for value in (None, 0, 2**32, 0.5, "x", [1]):
            folder = with_config(config | {"text_config": config["text_config"] | {key: value}})
            done = probe.run("logits", folder, "reference", "none", 0)
            refused = done.returncode == 1 and done.stderr.decode().startswith(str(folder))
            assert done.returncode == 0 or refused, (key, value, done.stderr)


def test_published_configurations(probe, shared_data, tmp_path):
    """A dense model's gets as far as the weights, which are not here."""
    files = sorted((shared_data / "configs").glob("*.json"))
    assert files
    for file in files:
        shutil.copyfile(file, tmp_path / "config.json")
        message = probe.refusal(tmp_path)
        if "num_experts" in file.read_text():
            assert "mixture-of-experts" in message, file
        elif "DFlash" not in file.name:
            assert "holds no .safetensors" in message, file
