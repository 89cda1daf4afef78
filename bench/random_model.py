"""Writes a model with random weights at a real model's shapes, directly in quantised form.

    python3 -m bench.random_model qwen3.5-0.8b q4_k_m model.gguf
    python3 -m bench.random_model qwen3.8-27b mlx /dev/shm/model

A dense model's speed does not depend on its weights' values. These keep every activation finite
and of ordinary size, and the text that they give means nothing.
"""

import argparse
import dataclasses
import functools
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from bench.model_files import (
    BLOCKS,
    MLX_GROUP,
    Bytes,
    Tensor,
    mlx_name,
    tensor_of,
    to_bfloat,
    write_gguf,
    write_mlx,
)
from bench.shapes import PRESETS, Shape, Weight

LAYOUTS = ["mlx", "q4_0", "q8_0", "q4_k_m"]
POOL_VALUES = 1 << 24  # matrices are cut from this many random weights, at random offsets

# The deviation of a block's weights when its bytes are random and its scale is 1.
UNIT_DEVIATIONS = {"Q8_0": 74, "Q4_0": 4.6, "Q4_K": 255, "Q6_K": 1370}


def _scales(rng: np.random.Generator, count: int, typical: float) -> NDArray[np.float64]:
    return np.copysign(typical * rng.uniform(0.5, 1.4, count), rng.uniform(-1, 1, count))


@functools.cache
def _gguf_pool(type_: str, columns: int, values: int) -> Bytes:
    """[block][byte], of weights with a deviation of about 1 / sqrt(columns)."""
    rng = np.random.default_rng(columns)
    count, size = values // BLOCKS[type_][0], BLOCKS[type_][1]
    blocks = rng.integers(0, 256, (count, size), np.uint8)
    halves = blocks.view(np.float16)
    scales = _scales(rng, count, columns**-0.5 / UNIT_DEVIATIONS[type_])
    if type_ == "Q4_K":
        halves[:, 0], halves[:, 1] = abs(scales), 7.5 * abs(scales)
    else:
        halves[:, -1 if type_ == "Q6_K" else 0] = scales
    return blocks


@functools.cache
def _mlx_pools(columns: int, values: int) -> tuple[Bytes, Bytes, Bytes]:
    """Codes, scales and biases, each as [group][byte]."""
    rng = np.random.default_rng(columns)
    count = values // MLX_GROUP
    scales = _scales(rng, count, columns**-0.5 / UNIT_DEVIATIONS["Q4_0"])[:, None]
    codes = rng.integers(0, 256, (count, MLX_GROUP // 2), np.uint8)
    return codes, to_bfloat(scales).view(np.uint8), to_bfloat(-7.5 * scales).view(np.uint8)


def _cut_from(pool: Bytes, seed: int) -> Callable[[Bytes], None]:
    """A seed picks the same blocks from all pools of one length."""

    def fill(to: Bytes) -> None:
        rng = np.random.default_rng(seed)
        blocks = to.reshape(-1, pool.shape[1])
        run = len(pool) // 4
        for first in range(0, len(blocks), run):
            part = blocks[first : first + run]
            part[:] = pool[rng.integers(len(pool) - run) :][: len(part)]

    return fill


def _pool_values(shape: Shape) -> int:
    return min(POOL_VALUES, 4 * shape.hidden * shape.feed_forward)


def _small_values(weight: Weight, seed: int) -> NDArray[np.float64]:
    rng = np.random.default_rng(seed)
    if "norm" in weight.name:
        return rng.uniform(0.8, 1.2, weight.shape)
    if "A_log" in weight.name:
        return rng.uniform(-4, 0, weight.shape)
    return rng.normal(0, 0.5, weight.shape)


def gguf_type(shape: Shape, weight: Weight, layout: str) -> str:
    """The type that llama-quantize gives a matrix whose columns are a multiple of 256."""
    if layout == "q8_0":
        return "Q8_0"
    if weight.gguf_name == ("token_embd.weight" if shape.tied else "output.weight"):
        return "Q6_K"
    if layout == "q4_0":
        return "Q4_0"
    if weight.gguf_name.endswith(("attn_v.weight", "attn_qkv.weight", "ffn_down.weight")):
        layer, eighth = int(weight.gguf_name.split(".")[1]), shape.layers // 8
        if layer < eighth or layer >= 7 * shape.layers // 8 or (layer - eighth) % 3 == 2:
            return "Q6_K"
    return "Q4_K"


def _gguf_tensors(shape: Shape, layout: str) -> Iterator[Tensor]:
    for seed, weight in enumerate(shape.weights()):
        if weight.is_matrix:
            type_ = gguf_type(shape, weight, layout)
            pool = _gguf_pool(type_, weight.shape[1], _pool_values(shape))
            yield Tensor(weight.gguf_name, type_, weight.shape, _cut_from(pool, seed))
        else:
            values = _small_values(weight, seed)
            stored = -np.exp(values) if "A_log" in weight.name else values
            yield tensor_of(weight.gguf_name, "F32", stored)


def _mlx_tensors(shape: Shape) -> Iterator[Tensor]:
    for seed, weight in enumerate(shape.weights()):
        name = mlx_name(shape, weight)
        if weight.is_matrix:
            rows, columns = weight.shape
            codes, scales, biases = _mlx_pools(columns, _pool_values(shape))
            module, groups = name.removesuffix("weight"), (rows, columns // MLX_GROUP)
            yield Tensor(name, "U32", (rows, columns // 8), _cut_from(codes, seed))
            yield Tensor(module + "scales", "BF16", groups, _cut_from(scales, seed))
            yield Tensor(module + "biases", "BF16", groups, _cut_from(biases, seed))
        else:
            values = _small_values(weight, seed)
            yield tensor_of(name, "BF16", values[..., None] if "conv1d" in name else values)


def write_random_model(path: Path, shape: Shape, layout: str) -> None:
    if layout == "mlx":
        write_mlx(path, shape, _mlx_tensors(shape))
    else:
        write_gguf(path, shape, list(_gguf_tensors(shape, layout)))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("preset", choices=PRESETS)
    parser.add_argument("layout", choices=LAYOUTS, help="an MLX 4-bit folder, or a GGUF type mix")
    parser.add_argument("path", type=Path, help="the folder or file to write")
    parser.add_argument("--layers", type=int, help="in place of the real model's count")
    arguments = parser.parse_args()
    shape = PRESETS[arguments.preset]
    if arguments.layers is not None:
        if arguments.layers < 1:
            parser.error("--layers must be at least 1")
        shape = dataclasses.replace(shape, layers=arguments.layers)
    try:
        write_random_model(arguments.path.expanduser(), shape, arguments.layout)
    except OSError as error:
        parser.exit(1, f"{error}\n")


if __name__ == "__main__":
    main()
