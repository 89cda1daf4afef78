"""One model in every container, and in every layout that a container has for it."""

import json

import pytest
import torch

from support.model_conversion import to_gguf, to_mlx
from support.model_oracle import EXPERT_SHAPES, FLOAT32, TOKENS, error, oracle_for

COUNT = 24


def tensor_names(folder):
    return " ".join(json.loads((folder / "model.safetensors.index.json").read_text())["weight_map"])


@pytest.mark.parametrize("name", ["hybrid3", *EXPERT_SHAPES])
def test_the_same_weights_give_the_same_logits(probe, tmp_path, name):
    """The other containers hold, as float32, the very values that MLX's codes stand for."""
    oracle = oracle_for(name)
    assert not oracle.shape.hybrid or oracle.shape.value_heads > oracle.shape.key_heads
    weights = to_mlx(tmp_path / "mlx", oracle, 64, "BF16")
    models = [
        tmp_path / "mlx",
        oracle.save(tmp_path / "hub", weights, torch.float32),
        to_gguf(tmp_path / "apart.gguf", oracle, weights),
    ]
    if oracle.shape.experts:
        models += [
            oracle.save(tmp_path / "fused", weights, torch.float32, save_original_format=False),
            to_gguf(tmp_path / "fused.gguf", oracle, weights, fused=True),
        ]
        assert "experts.7.up_proj" in tensor_names(tmp_path / "hub")
        assert "experts.gate_up_proj" in tensor_names(tmp_path / "fused")
    want = oracle.logits(TOKENS[:COUNT], weights)
    for model in models:
        found = error(probe.logits(model, tokens=TOKENS[:COUNT]), want)
        print(f"{model.name}: error {found:.2g}")
        assert found < FLOAT32, model.name


@pytest.mark.parametrize("name", EXPERT_SHAPES)
def test_experts_are_quantised_at_load_in_any_layout(probe, tmp_path, name):
    oracle = oracle_for(name)
    models = [oracle.save(tmp_path / "hub"), to_gguf(tmp_path / "m.gguf", oracle, fused=True)]
    for model in models:
        got = probe.logits(model, tokens=TOKENS[:COUNT], quantize="q8")
        assert FLOAT32 < error(got, oracle.expected[:COUNT]) < 0.05


def test_only_the_shards_that_are_needed_must_be_there(probe, tmp_path):
    oracle = oracle_for("qwen2")
    index_file = oracle.save(tmp_path) / "model.safetensors.index.json"
    index = json.loads(index_file.read_text())
    shards = sorted(set(index["weight_map"].values()))
    index["weight_map"]["vision_tower.merger.norm.weight"] = "optiq/optiq_vision.safetensors"
    index_file.write_text(json.dumps(index))
    assert error(probe.logits(tmp_path, tokens=TOKENS[:4]), oracle.expected[:4]) < FLOAT32
    for shard in shards:
        moved = (tmp_path / shard).rename(tmp_path / "moved")
        assert f"{shard}: No such file" in probe.refusal(tmp_path)
        moved.rename(tmp_path / shard)


def test_separate_experts_of_different_types_are_refused(probe, tmp_path):
    safetensors = pytest.importorskip("safetensors.torch")
    odd = "model.layers.1.mlp.experts.5.up_proj.weight"
    for file in oracle_for("qwen3_moe").save(tmp_path).glob("*.safetensors"):
        tensors = safetensors.load(file.read_bytes())
        if odd in tensors:
            safetensors.save_file(tensors | {odd: tensors[odd].float()}, file)
    assert f"'{odd}' differs in type" in probe.refusal(tmp_path)
