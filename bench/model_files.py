"""Writers of GGUF files and MLX folders, whose tensors are filled in place on all processors."""

import json
import math
import os
import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.shapes import ATTENTION_INTERVAL, DELTA_HEAD_DIM, DELTA_TAPS, Shape, Weight
from bench.vocabulary import CONTROL_TOKENS, TEMPLATE, Vocabulary

Bytes = NDArray[np.uint8]

MLX_GROUP = 64
SHARD_BYTES = 5 << 30

# The values and the bytes in one block of each type.
BLOCKS = {
    "F32": (1, 4),
    "F16": (1, 2),
    "BF16": (1, 2),
    "U32": (1, 4),
    "Q8_0": (32, 34),
    "Q4_0": (32, 18),
    "Q4_K": (256, 144),
    "Q5_K": (256, 176),
    "Q6_K": (256, 210),
}


@dataclass(frozen=True)
class Tensor:
    name: str
    type: str
    shape: tuple[int, ...]
    fill: Callable[[Bytes], None]  # is given the tensor's bytes in the file

    @property
    def size(self) -> int:
        values, size = BLOCKS[self.type]
        return math.prod(self.shape) // values * size


def to_bfloat(values: NDArray[Any]) -> NDArray[np.uint16]:
    bits = np.ascontiguousarray(values, np.float32).view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16)


def tensor_of(name: str, type_: str, values: NDArray[Any]) -> Tensor:
    """A tensor of F32, F16, BF16 or U32."""
    types = {"F32": np.float32, "F16": np.float16, "U32": np.uint32}
    stored = to_bfloat(values) if type_ == "BF16" else np.ascontiguousarray(values, types[type_])
    return Tensor(
        name, type_, values.shape, lambda to: np.copyto(to, stored.ravel().view(np.uint8))
    )


def _append(path: Path, tensors: Sequence[Tensor], alignment: int) -> None:
    starts = [path.stat().st_size]
    for tensor in tensors:
        starts[-1] += -starts[-1] % alignment
        starts.append(starts[-1] + tensor.size)
    size = starts[-1] + -starts[-1] % alignment
    if size > shutil.disk_usage(path).free:  # a full disk would be a crash, through the mapping
        raise OSError(f"{path}: no room for {size / 2**30:.1f} GiB")
    os.truncate(path, size)
    file = np.memmap(path, np.uint8, "r+")
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(lambda tensor, at: tensor.fill(file[at : at + tensor.size]), tensors, starts))


def gguf_settings(shape: Shape) -> dict[str, Any]:
    """The metadata whose keys follow the architecture's name."""
    settings: dict[str, Any] = {
        "block_count": shape.layers,
        "context_length": shape.context,
        "embedding_length": shape.hidden,
        "feed_forward_length": shape.feed_forward,
        "attention.head_count": shape.query_heads,
        "attention.head_count_kv": shape.kv_heads,
        "attention.key_length": shape.head_dim,
        "attention.value_length": shape.head_dim,
        "attention.layer_norm_rms_epsilon": shape.epsilon,
        "rope.freq_base": shape.theta,
        "rope.dimension_count": shape.rotary_dim,
    }
    if shape.hybrid:
        settings |= {
            "rope.dimension_sections": [11, 11, 10, 0],
            "full_attention_interval": ATTENTION_INTERVAL,
            "ssm.conv_kernel": DELTA_TAPS,
            "ssm.state_size": DELTA_HEAD_DIM,
            "ssm.group_count": shape.key_heads,
            "ssm.time_step_rank": shape.value_heads,
            "ssm.inner_size": shape.value_heads * DELTA_HEAD_DIM,
        }
    return settings


def write_gguf(
    path: Path, shape: Shape, tensors: Sequence[Tensor], changes: Mapping[str, Any] | None = None
) -> None:
    """`changes` replace or add to gguf_settings()."""
    import gguf  # here, so that a machine without it can still write MLX folders

    architecture = shape.family.replace("_", "")
    writer = gguf.GGUFWriter(path, architecture)
    adders = {
        int: writer.add_uint32,
        float: writer.add_float32,
        str: writer.add_string,
        list: writer.add_array,
    }
    for key, value in {**gguf_settings(shape), **(changes or {})}.items():
        adders[type(value)](f"{architecture}.{key}", value)

    vocabulary = Vocabulary(shape.vocabulary)
    normal, control = int(gguf.TokenType.NORMAL), int(gguf.TokenType.CONTROL)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("qwen2")
    writer.add_token_list(vocabulary.tokens)
    writer.add_token_types([normal] * len(vocabulary.ordinary) + [control] * len(CONTROL_TOKENS))
    writer.add_token_merges(vocabulary.merges)
    writer.add_bos_token_id(len(vocabulary.ordinary))
    writer.add_eos_token_id(vocabulary.end_of_turn)
    writer.add_add_bos_token(False)
    writer.add_chat_template(TEMPLATE)

    for tensor in tensors:
        type_ = gguf.GGMLQuantizationType[tensor.type]
        writer.add_tensor_info(tensor.name, tensor.shape, np.dtype(np.float32), tensor.size, type_)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    _append(path, tensors, gguf.GGUF_DEFAULT_ALIGNMENT)


def mlx_name(shape: Shape, weight: Weight) -> str:
    name = weight.name if weight.name.startswith("lm_head") else f"model.{weight.name}"
    return f"language_model.{name}" if shape.hybrid else name


def _write_safetensors(path: Path, tensors: Sequence[Tensor]) -> None:
    header: dict[str, Any] = {"__metadata__": {"format": "mlx"}}
    at = 0
    for tensor in tensors:
        offsets = [at, at := at + tensor.size]
        header[tensor.name] = {"dtype": tensor.type, "shape": tensor.shape, "data_offsets": offsets}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    path.write_bytes(len(text).to_bytes(8, "little") + text)
    _append(path, tensors, 1)


def write_mlx(
    folder: Path,
    shape: Shape,
    tensors: Iterable[Tensor],
    group: int = MLX_GROUP,
    shard_bytes: int = SHARD_BYTES,
) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    shards: list[list[Tensor]] = [[]]
    for tensor in tensors:
        if sum(earlier.size for earlier in shards[-1]) >= shard_bytes:
            shards.append([])
        shards[-1].append(tensor)
    weight_map: dict[str, str] = {}
    for number, shard in enumerate(shards, 1):
        name = f"model-{number:05}-of-{len(shards):05}.safetensors"
        _write_safetensors(folder / name, shard)
        weight_map |= {tensor.name: name for tensor in shard}
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))

    vocabulary = Vocabulary(shape.vocabulary)
    vocabulary.write_json(folder)
    config = shape.text_config() | {"eos_token_id": vocabulary.end_of_turn}
    if shape.hybrid:
        config = {"model_type": "qwen3_5", "text_config": config, "tie_word_embeddings": shape.tied}
    config["quantization"] = {"group_size": group, "bits": 4, "mode": "affine"}
    (folder / "config.json").write_text(json.dumps(config, indent=2))
