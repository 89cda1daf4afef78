"""Hugging Face weights in the forms that the GGUF and MLX converters give them."""

import numpy as np

from bench.model_files import mlx_name, tensor_of, to_bfloat, write_gguf, write_mlx
from bench.shapes import DELTA_HEAD_DIM


def with_whole_gains(shape, weights):
    def lacks_one(name):
        return shape.hybrid and "norm" in name and "linear_attn" not in name

    return {name: values + 1 if lacks_one(name) else values for name, values in weights.items()}


def with_tiled_heads(shape, weights):
    """Value head g * r + j moves to j * key_heads + g, in every tensor that has such an axis."""
    heads = np.arange(shape.value_heads).reshape(shape.key_heads, -1).T.ravel()
    values = (heads[:, None] * DELTA_HEAD_DIM + np.arange(DELTA_HEAD_DIM)).ravel()
    fixed = 2 * shape.key_heads * DELTA_HEAD_DIM
    channels = np.concatenate([np.arange(fixed), fixed + values])
    orders = dict.fromkeys(["in_proj_a.weight", "in_proj_b.weight", "A_log", "dt_bias"], heads)
    orders |= dict.fromkeys(["in_proj_qkv.weight", "conv1d.weight"], channels)
    orders |= {"in_proj_z.weight": values, "out_proj.weight": (slice(None), values)}
    return {
        name: tensor[orders.get(name.partition("linear_attn.")[2], ...)]
        for name, tensor in weights.items()
    }


def with_adjacent_pairs(shape, weights):
    """Rows j and j + head_dim / 2 of each query and key head move to 2j and 2j + 1."""

    def paired(matrix):
        halves = matrix.reshape(-1, 2, shape.head_dim // 2, shape.hidden)
        return halves.swapaxes(1, 2).reshape(matrix.shape)

    moved = ("q_proj.weight", "k_proj.weight")
    return {name: paired(x) if name.endswith(moved) else x for name, x in weights.items()}


def to_gguf(path, oracle):
    shape = oracle.shape
    weights = with_whole_gains(shape, oracle.weights)
    tensors = []
    if shape.hybrid:
        weights = with_tiled_heads(shape, weights)
    if shape.family == "llama":
        weights = with_adjacent_pairs(shape, weights)
        unscaled = shape.theta ** -(np.arange(0, shape.head_dim, 2) / shape.head_dim)
        divisors = unscaled / oracle.model.model.rotary_emb.inv_freq.numpy()
        tensors.append(tensor_of("rope_freqs.weight", "F32", divisors))
    for weight in shape.weights():
        values = weights[weight.name].reshape(weight.shape)
        stored = -np.exp(values) if "A_log" in weight.name else values
        tensors.append(tensor_of(weight.gguf_name, "F32", stored))
    write_gguf(path, shape, tensors)
    return path


def affine_quantized(matrix, group, factor_type):
    """The words, scales and biases of MLX's 4-bit form, and the weights that they stand for."""

    def rounded(values):
        if factor_type == "F16":
            return values.astype(np.float16).astype(np.float32)
        return (to_bfloat(values).astype(np.uint32) << 16).view(np.float32)

    groups = matrix.reshape(len(matrix), -1, group)
    biases = rounded(groups.min(axis=2, keepdims=True))
    scales = rounded((groups.max(axis=2, keepdims=True) - biases) / 15)
    codes = np.clip(np.rint((groups - biases) / scales), 0, 15)
    nibbles = codes.astype(np.uint32).reshape(len(matrix), -1, 8)
    words = np.bitwise_or.reduce(nibbles << np.arange(0, 32, 4, dtype=np.uint32), axis=2)
    return words, scales[..., 0], biases[..., 0], (scales * codes + biases).reshape(matrix.shape)


def to_mlx(folder, oracle, group, factor_type):
    """Returns the weights that the folder stands for. One matrix stays plain, as in mixed packs."""
    shape = oracle.shape
    stored = with_whole_gains(shape, oracle.weights)
    meant = dict(oracle.weights)
    tensors = []
    for weight in shape.weights():
        name, values = mlx_name(shape, weight), stored[weight.name]
        if weight.is_matrix and weight.name != "layers.1.mlp.up_proj.weight":
            words, scales, biases, meant[weight.name] = affine_quantized(values, group, factor_type)
            module = name.removesuffix("weight")
            tensors.append(tensor_of(name, "U32", words))
            tensors.append(tensor_of(module + "scales", factor_type, scales))
            tensors.append(tensor_of(module + "biases", factor_type, biases))
        else:
            values = values.swapaxes(1, 2) if "conv1d" in name else values
            tensors.append(tensor_of(name, factor_type, values))
    # Converted packs may keep these, so neither is a sign of raw Hugging Face weights.
    tensors.append(tensor_of("mtp.norm.weight", "F32", np.ones(shape.hidden)))
    tensors.append(tensor_of("vision_tower.blocks.0.norm1.weight", "F32", np.ones(3)))
    write_mlx(folder, shape, tensors, group, shard_bytes=1 << 20)
    return meant
