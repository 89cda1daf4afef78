"""Drafts' logits against PyTorch's. Verification would hide any mistake that these miss."""

import dataclasses
import functools
import json

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from bench.model_files import affine_tensors, gguf_shape, tensor_of, write_gguf, write_safetensors
from bench.random_model import write_random_model
from bench.shapes import Shape
from support.draft_oracle import BlockDraft, MtpHead, proposals, save_tensors
from support.model_conversion import to_gguf, to_mlx, with_stacks, with_whole_gains
from support.model_oracle import (
    DEVICES,
    FLOAT32,
    HALF_CACHE,
    ROUNDED_ACTIVATIONS,
    TOKENS,
    edit_config,
    error,
    oracle_for,
)

LIMITS = {"reference": FLOAT32, "cpu": HALF_CACHE, "gpu": ROUNDED_ACTIVATIONS}

head_for = functools.cache(MtpHead)
block_for = functools.cache(BlockDraft)


def worst(found, expected):
    return max(error(each.logits, expected(each)) for each in found)


def assert_agrees(found, expected, device="reference", greedy=True):
    largest = worst(found, expected)
    print(f"error {largest:.2g}")
    assert largest < LIMITS[device]
    for each in found:
        assert len(each.tokens) == 7
        assert (each.tokens == each.logits.argmax(1).tolist()) == greedy


def with_head(head):
    return head.oracle.weights | {f"mtp.{name}": x for name, x in head.weights.items()}


def hugging_face_folder(head, folder):
    """As published: the head's tensors are in the model's own shards, with gains less one."""
    head.oracle.save(folder)
    save_tensors(folder / "model-last.safetensors", head.weights, "mtp.")
    index = json.loads((folder / "model.safetensors.index.json").read_text())
    index["weight_map"] |= {f"mtp.{name}": "model-last.safetensors" for name in head.weights}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    return folder


@pytest.mark.parametrize("device", DEVICES)
def test_a_head_in_hugging_faces_files(probe, tmp_path, device):
    head = head_for("hybrid2")
    found = proposals(probe, hugging_face_folder(head, tmp_path), device=device)
    assert_agrees(found, head.logits, device)


# Rounding could change a random router's choice, so the other back ends meet experts elsewhere.
@pytest.mark.parametrize("name", ["qwen3_5_moe", "qwen3_next"])
def test_a_head_with_experts(probe, tmp_path, name):
    head = head_for(name)
    assert_agrees(proposals(probe, hugging_face_folder(head, tmp_path)), head.logits)


@pytest.mark.parametrize("name", ["hybrid2", "qwen3_5_moe"])
def test_a_head_in_a_gguf_block(probe, tmp_path, name):
    head = head_for(name)
    shape = dataclasses.replace(head.oracle.shape, mtp=True)
    whole = type("Whole", (), {"shape": shape, "weights": with_head(head)})
    assert_agrees(proposals(probe, to_gguf(tmp_path / "model.gguf", whole)), head.logits)


def test_a_gguf_side_file_is_found_by_its_name(probe, tmp_path):
    head = head_for("hybrid2")
    model = to_gguf(tmp_path / "Tiny-1B-Q4_K_M.gguf", head.oracle)
    shape = dataclasses.replace(head.oracle.shape, mtp=True)
    weights = with_stacks(with_whole_gains(shape, with_head(head)))
    tensors = [
        tensor_of(weight.gguf_name, "F32", weights[weight.name].reshape(gguf_shape(weight)))
        for weight in shape.weights()
        if not weight.name.startswith("layers.")
    ]
    write_gguf(tmp_path / "mtp-Other-1B-Q8_0.gguf", shape, tensors)
    assert b"has no head" in probe.run("draft", model, "own", "reference").stderr
    (tmp_path / "MTP").mkdir()
    (tmp_path / "mtp-Other-1B-Q8_0.gguf").rename(tmp_path / "MTP/mtp-tiny-1B-Q8_0.gguf")
    assert_agrees(proposals(probe, model), head.logits)


@pytest.mark.parametrize(
    ("path", "prefix", "whole_gains"),
    [
        ("mtp.safetensors", "mtp.", False),
        ("model-mtp.safetensors", "language_model.mtp.", True),
        ("mtp/weights.safetensors", "", True),
    ],
)
def test_side_files_with_either_kind_of_gains(probe, tmp_path, path, prefix, whole_gains):
    head = head_for("hybrid2")
    weights = with_whole_gains(head.oracle.shape, head.weights) if whole_gains else head.weights
    save_tensors(head.oracle.save(tmp_path) / path, weights, prefix)
    assert_agrees(proposals(probe, tmp_path), head.logits)


def test_a_quantised_head_in_a_folder_of_its_own_beside_an_mlx_model(probe, tmp_path):
    head = MtpHead("hybrid1", to_mlx(tmp_path / "model", oracle_for("hybrid1"), 64, "BF16"))
    tensors = []
    for name, values in with_whole_gains(head.oracle.shape, head.weights).items():
        if values.ndim == 1:
            tensors.append(tensor_of(name, "BF16", values))
            continue
        parts, meant = affine_tensors(name, values, 4)
        tensors += parts
        head.get_parameter(name).data.numpy()[:] = meant
    (tmp_path / "head").mkdir()
    write_safetensors(tmp_path / "head/model.safetensors", tensors)
    assert_agrees(proposals(probe, tmp_path / "model", tmp_path / "head"), head.logits)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("model", "draft"), [("hybrid2", "hybrid1"), ("qwen2", "llama")])
def test_a_small_model(probe, tmp_path, model, draft, device):
    small = oracle_for(draft)
    paths = oracle_for(model).save(tmp_path / "model"), small.save(tmp_path / "draft")

    def expected(proposal):
        return small.logits(proposal.text + proposal.tokens[:-1])[-len(proposal.tokens) :]

    assert_agrees(proposals(probe, *paths, device), expected, device)


def block_proposals(probe, folder, draft, device="reference"):
    return proposals(
        probe, draft.oracle.save(folder / "model"), draft.save(folder / "draft"), device
    )


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("model", "second"), [("qwen3", False), ("hybrid2", True)])
def test_a_block_draft(probe, tmp_path, model, second, device):
    draft = block_for(model, second)
    found = block_proposals(probe, tmp_path, draft, device)
    assert_agrees(found, draft.logits, device, greedy=not second)
    if second and device == "reference":
        assert [each.tokens for each in found] == [draft.path(each) for each in found]


def test_a_block_draft_with_its_own_mask_row(probe, tmp_path):
    draft = BlockDraft("qwen3", second=False)
    draft.mask_row = np.linspace(-1, 1, 257, dtype=np.float32)[1:]
    save_tensors(tmp_path / "draft/mask_embedding.safetensors", {"mask_embedding": draft.mask_row})
    assert_agrees(block_proposals(probe, tmp_path, draft), draft.logits)


def in_speculators_format(folder, **changes):
    layers = json.loads((folder / "config.json").read_text())
    own = layers.pop("dflash_config")
    second = "selector_rank" in own
    config = {
        "speculators_model_type": "dflash2" if second else "dflash",
        "aux_hidden_state_layer_ids": [layer + 1 for layer in own.pop("target_layer_ids")],
        "block_size": layers.pop("block_size", None),
        "draft_vocab_size": layers["vocab_size"],
        "sample_from_anchor": False,
        "sliding_window_non_causal": not layers.pop("is_causal", True),
        "transformer_layer_config": layers,
    }
    (folder / "config.json").write_text(json.dumps(config | own | changes))
    return folder


@pytest.mark.parametrize(("model", "second"), [("qwen3", False), ("hybrid2", True)])
def test_a_block_draft_in_the_speculators_format(probe, tmp_path, model, second):
    draft = block_for(model, second)
    folder = in_speculators_format(draft.save(tmp_path / "draft"))
    found = proposals(probe, draft.oracle.save(tmp_path / "model"), folder)
    assert_agrees(found, draft.logits, greedy=not second)


def test_other_drafts_in_the_speculators_format_are_named(probe, tmp_path):
    draft = block_for("hybrid2", True)
    model = draft.oracle.save(tmp_path / "model")

    def refusal(folder):
        done = probe.run("draft", model, folder, "reference")
        assert done.returncode == 1
        return done.stderr.decode()

    for changes, words in [
        ({"draft_vocab_size": 64}, "speculators format with a vocabulary of its own"),
        ({"sample_from_anchor": True}, "speculators format with sample_from_anchor"),
        ({"transformer_layer_config": None}, "without transformer_layer_config"),
        ({"aux_hidden_state_layer_ids": [0, 2, 5]}, "aux_hidden_state_layer_ids is 0"),
        ({"selector_rank": None}, "selector_rank is missing"),
        ({"speculators_model_type": "eagle3"}, "speculators format of type 'eagle3'"),
    ]:
        folder = in_speculators_format(draft.save(tmp_path / "draft"), **changes)
        assert words in refusal(folder)
    save_tensors(folder / "model.safetensors", {"fc.weight": draft.weights["fc.weight"]})
    assert "'eagle3' in the speculators format" in refusal(folder)
    assert "'eagle3' in the speculators format" in probe.refusal(folder)


def assert_faults_show(found, draft, faults):
    errors = {x: worst(found, functools.partial(draft.logits, fault=x)) for x in faults}
    print(errors)
    assert min(errors.values()) > ROUNDED_ACTIVATIONS, errors


def test_planted_faults_in_a_head_show(probe, tmp_path):
    head = head_for("hybrid2")
    faults = [
        "hidden rows from before the final norm",
        "earlier tokens paired with their own rows",
        "a pair for the first token",
        "halves swapped",
        "guesses at one position",
        "its own rows fed back without the norm",
    ]
    assert_faults_show(proposals(probe, hugging_face_folder(head, tmp_path)), head, faults)


def test_planted_faults_in_a_block_draft_show(probe, tmp_path):
    draft = block_for("hybrid2", True)
    faults = [
        "the layers before",
        "a normalised context",
        "a causal block",
        "a window one too wide",
        "sides and taps swapped",
        "the convolution wraps round",
    ]
    assert_faults_show(block_proposals(probe, tmp_path, draft), draft, faults)


def test_a_draft_that_does_not_suit_is_refused(probe, tmp_path):
    draft = block_for("hybrid2", True)
    hybrid, plain = (oracle_for(name).save(tmp_path / name) for name in ("hybrid2", "qwen2"))

    def refusal(model, path):
        done = probe.run("draft", model, path, "reference")
        assert done.returncode == 1
        return done.stderr.decode()

    for key, value, words in [
        ("target_layer_ids", [1, 8], "the model has 8 layers"),
        ("target_layer_ids", None, "target_layer_ids should list"),
        ("block_size", 100, "block_size is 100"),
        ("mask_token_id", 512, "mask_token_id is 512"),
        ("conv_group_size", 32, "only 16 is supported"),
        ("selector_rank", 64, "hidden_projection.weight' has shape"),
    ]:
        folder = draft.save(tmp_path / "draft")
        edit_config(folder, lambda config, k=key, v=value: config["dflash_config"].update({k: v}))
        assert words in refusal(hybrid, folder)
    assert "has recurrent layers" in refusal(plain, hybrid)
    save_tensors(tmp_path / "head.safetensors", head_for("hybrid2").weights)
    assert "is an MTP head" in refusal(plain, tmp_path / "head.safetensors")
    assert "absent.gguf" in refusal(plain, tmp_path / "absent.gguf")


@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_a_head_drafts_rare_tokens_only_after_one(probe, tmp_path, device):
    """The embedding of the first rare token is that of token 5, so both give the same logits."""
    common = 98304
    shape = Shape("qwen3_5", 64, 4, 2, 1, 64, 64, common + 96, False, 1e6, 8192, 1, 2, mtp=True)
    write_random_model(tmp_path, shape, "mlx")
    for file in tmp_path.glob("*.safetensors"):
        tensors = load_file(file)
        for name, values in tensors.items():
            if "embed_tokens" in name:
                values.view(torch.uint8)[common] = values.view(torch.uint8)[5]
        save_file(tensors, file, {"format": "mlx"})

    def first_logits(last, width):
        values = probe.floats("draft", tmp_path, "own", device, *TOKENS[:3], last, *TOKENS[4:])
        assert values[9 + 7 * width :][:2].tolist() == [55, 7]  # where the next proposal starts
        assert values[2] == values[9:][:width].argmax()
        return values[9:][:width]

    assert (first_logits(5, common) == first_logits(common, shape.vocabulary)[:common]).all()
