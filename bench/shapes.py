"""The dimensions of the supported families, and the tensors and settings that follow from them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

DELTA_HEAD_DIM = 128
DELTA_TAPS = 4
ATTENTION_INTERVAL = 4


@dataclass(frozen=True)
class Weight:
    """One tensor. `name` is Hugging Face's, after the model's prefix; `shape` is row-major."""

    name: str
    gguf_name: str
    shape: tuple[int, ...]

    @property
    def is_matrix(self) -> bool:
        return len(self.shape) == 2 and "conv1d" not in self.name


@dataclass(frozen=True)
class Shape:
    family: str  # qwen3_5, qwen3, qwen2 or llama
    hidden: int
    layers: int
    query_heads: int
    kv_heads: int
    head_dim: int
    feed_forward: int
    vocabulary: int
    tied: bool
    theta: float
    context: int
    key_heads: int = 0  # of Gated DeltaNet
    value_heads: int = 0
    epsilon: float = 1e-6

    @property
    def hybrid(self) -> bool:
        return self.family == "qwen3_5"

    @property
    def rotary_dim(self) -> int:
        return self.head_dim // 4 if self.hybrid else self.head_dim

    def attends(self, layer: int) -> bool:
        return not self.hybrid or (layer + 1) % ATTENTION_INTERVAL == 0

    def weights(self) -> Iterator[Weight]:
        table = (self.vocabulary, self.hidden)
        yield Weight("embed_tokens.weight", "token_embd.weight", table)
        yield Weight("norm.weight", "output_norm.weight", (self.hidden,))
        if not self.tied:
            yield Weight("lm_head.weight", "output.weight", table)
        for layer in range(self.layers):
            mixer = self._attention() if self.attends(layer) else self._delta_net()
            for name, gguf_name, *shape in [*mixer, *self._norms_and_feed_forward()]:
                yield Weight(f"layers.{layer}.{name}", f"blk.{layer}.{gguf_name}", tuple(shape))

    def _norms_and_feed_forward(self) -> list[tuple[Any, ...]]:
        second_norm = "post_attention_norm" if self.hybrid else "ffn_norm"
        return [
            ("input_layernorm.weight", "attn_norm.weight", self.hidden),
            ("post_attention_layernorm.weight", f"{second_norm}.weight", self.hidden),
            ("mlp.gate_proj.weight", "ffn_gate.weight", self.feed_forward, self.hidden),
            ("mlp.up_proj.weight", "ffn_up.weight", self.feed_forward, self.hidden),
            ("mlp.down_proj.weight", "ffn_down.weight", self.hidden, self.feed_forward),
        ]

    def _attention(self) -> list[tuple[Any, ...]]:
        queries, keys = self.query_heads * self.head_dim, self.kv_heads * self.head_dim
        rows = {"q": 2 * queries if self.hybrid else queries, "k": keys, "v": keys}
        found: list[tuple[Any, ...]] = [
            ("self_attn.o_proj.weight", "attn_output.weight", self.hidden, queries)
        ]
        for x, count in rows.items():
            found.append((f"self_attn.{x}_proj.weight", f"attn_{x}.weight", count, self.hidden))
            if self.family == "qwen2":
                found.append((f"self_attn.{x}_proj.bias", f"attn_{x}.bias", count))
            if self.family in ("qwen3", "qwen3_5") and x != "v":
                found.append((f"self_attn.{x}_norm.weight", f"attn_{x}_norm.weight", self.head_dim))
        return found

    def _delta_net(self) -> list[tuple[Any, ...]]:
        values = self.value_heads * DELTA_HEAD_DIM
        channels = 2 * self.key_heads * DELTA_HEAD_DIM + values
        return [
            ("linear_attn.in_proj_qkv.weight", "attn_qkv.weight", channels, self.hidden),
            ("linear_attn.in_proj_z.weight", "attn_gate.weight", values, self.hidden),
            ("linear_attn.in_proj_a.weight", "ssm_alpha.weight", self.value_heads, self.hidden),
            ("linear_attn.in_proj_b.weight", "ssm_beta.weight", self.value_heads, self.hidden),
            ("linear_attn.A_log", "ssm_a", self.value_heads),
            ("linear_attn.dt_bias", "ssm_dt.bias", self.value_heads),
            ("linear_attn.conv1d.weight", "ssm_conv1d.weight", channels, DELTA_TAPS),
            ("linear_attn.norm.weight", "ssm_norm.weight", DELTA_HEAD_DIM),
            ("linear_attn.out_proj.weight", "ssm_out.weight", self.hidden, values),
        ]

    def text_config(self) -> dict[str, Any]:
        """The fields of config.json, which a hybrid nests under `text_config`."""
        rope: dict[str, Any] = {"rope_type": "default", "rope_theta": self.theta}
        config: dict[str, Any] = {
            "model_type": self.family,
            "hidden_size": self.hidden,
            "num_hidden_layers": self.layers,
            "num_attention_heads": self.query_heads,
            "num_key_value_heads": self.kv_heads,
            "head_dim": self.head_dim,
            "intermediate_size": self.feed_forward,
            "vocab_size": self.vocabulary,
            "tie_word_embeddings": self.tied,
            "max_position_embeddings": self.context,
            "rms_norm_eps": self.epsilon,
            "rope_parameters": rope,
        }
        if self.hybrid:
            rope |= {"partial_rotary_factor": 0.25, "mrope_section": [11, 11, 10]}
            kinds = ["linear_attention", "full_attention"]
            config |= {
                "model_type": "qwen3_5_text",
                "layer_types": [kinds[self.attends(layer)] for layer in range(self.layers)],
                "linear_num_key_heads": self.key_heads,
                "linear_num_value_heads": self.value_heads,
                "linear_key_head_dim": DELTA_HEAD_DIM,
                "linear_value_head_dim": DELTA_HEAD_DIM,
                "linear_conv_kernel_dim": DELTA_TAPS,
            }
        return config


PRESETS = {
    "qwen3.5-0.8b": Shape("qwen3_5", 1024, 24, 8, 2, 256, 3584, 248320, True, 1e7, 262144, 16, 16),
    "qwen3-0.6b": Shape("qwen3", 1024, 28, 16, 8, 128, 3072, 151936, True, 1e6, 40960),
    "qwen3.8-27b": Shape(
        "qwen3_5", 5120, 64, 24, 4, 256, 17408, 248320, False, 1e7, 262144, 16, 48
    ),
}
