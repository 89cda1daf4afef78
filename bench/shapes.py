"""The dimensions of the supported families, and the tensors and settings that follow from them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

DELTA_HEAD_DIM = 128
DELTA_TAPS = 4
ATTENTION_INTERVAL = 4


@dataclass(frozen=True)
class Weight:
    """One tensor. `name` is MLX's, after the model's prefix, which but for stacked experts is also
    Hugging Face's. `shape` is row-major."""

    name: str
    gguf_name: str
    shape: tuple[int, ...]

    @property
    def is_matrix(self) -> bool:
        return len(self.shape) >= 2 and "conv1d" not in self.name

    @property
    def is_router(self) -> bool:
        return "ffn_gate_inp" in self.gguf_name


@dataclass(frozen=True)
class Shape:
    family: str  # qwen3_5, qwen3_next, qwen3, qwen2, llama or smollm3
    hidden: int
    layers: int
    query_heads: int
    kv_heads: int
    head_dim: int
    feed_forward: int  # beside experts, the width of the shared one, or 0
    vocabulary: int
    tied: bool
    theta: float
    context: int
    key_heads: int = 0  # of Gated DeltaNet
    value_heads: int = 0
    epsilon: float = 1e-6
    experts: int = 0
    used_experts: int = 0
    expert_width: int = 0
    mtp: bool = False  # whether a layer for multi-token prediction follows the others

    @property
    def hybrid(self) -> bool:
        return self.family in ("qwen3_5", "qwen3_next")

    @property
    def model_type(self) -> str:
        return f"{self.family}_moe" if self.experts and self.family != "qwen3_next" else self.family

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
        if self.mtp:
            for name, gguf_name, *shape in self._predicting_layer():
                yield Weight(f"mtp.{name}", f"blk.{self.layers}.{gguf_name}", tuple(shape))

    def _predicting_layer(self) -> list[tuple[Any, ...]]:
        layer = [*self._attention(), *self._norms_and_feed_forward()]
        return [
            ("pre_fc_norm_embedding.weight", "nextn.enorm.weight", self.hidden),
            ("pre_fc_norm_hidden.weight", "nextn.hnorm.weight", self.hidden),
            ("fc.weight", "nextn.eh_proj.weight", self.hidden, 2 * self.hidden),
            *[(f"layers.0.{name}", *rest) for name, *rest in layer],
            ("norm.weight", "nextn.shared_head_norm.weight", self.hidden),
        ]

    def _norms_and_feed_forward(self) -> list[tuple[Any, ...]]:
        second_norm = "post_attention_norm" if self.hybrid else "ffn_norm"
        return [
            ("input_layernorm.weight", "attn_norm.weight", self.hidden),
            ("post_attention_layernorm.weight", f"{second_norm}.weight", self.hidden),
            *(self._experts() if self.experts else self._gated("mlp", "", self.feed_forward)),
        ]

    def _gated(self, module: str, suffix: str, width: int, *count: int) -> list[tuple[Any, ...]]:
        inward, outward = (width, self.hidden), (self.hidden, width)
        return [
            (f"{module}.{role}_proj.weight", f"ffn_{role}{suffix}.weight", *count, *shape)
            for role, shape in {"gate": inward, "up": inward, "down": outward}.items()
        ]

    def _experts(self) -> list[tuple[Any, ...]]:
        found = self._gated("mlp.switch_mlp", "_exps", self.expert_width, self.experts)
        found.append(("mlp.gate.weight", "ffn_gate_inp.weight", self.experts, self.hidden))
        if self.feed_forward:
            found += self._gated("mlp.shared_expert", "_shexp", self.feed_forward)
            gate = ("mlp.shared_expert_gate.weight", "ffn_gate_inp_shexp.weight", 1, self.hidden)
            found.append(gate)
        return found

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
            if self.family.startswith("qwen3") and x != "v":
                found.append((f"self_attn.{x}_norm.weight", f"attn_{x}_norm.weight", self.head_dim))
        return found

    def _delta_net(self) -> list[tuple[Any, ...]]:
        values = self.value_heads * DELTA_HEAD_DIM
        channels = 2 * self.key_heads * DELTA_HEAD_DIM + values
        inputs = [
            ("qkv", "attn_qkv", channels),
            ("z", "attn_gate", values),
            ("a", "ssm_alpha", self.value_heads),
            ("b", "ssm_beta", self.value_heads),
        ]
        if self.family == "qwen3_next":
            inputs = [("qkvz", "ssm_in", channels + values), ("ba", "ssm_ba", 2 * self.value_heads)]
        return [
            *[
                (f"linear_attn.in_proj_{name}.weight", f"{gguf_name}.weight", rows, self.hidden)
                for name, gguf_name, rows in inputs
            ],
            ("linear_attn.A_log", "ssm_a", self.value_heads),
            ("linear_attn.dt_bias", "ssm_dt.bias", self.value_heads),
            ("linear_attn.conv1d.weight", "ssm_conv1d.weight", channels, DELTA_TAPS),
            ("linear_attn.norm.weight", "ssm_norm.weight", DELTA_HEAD_DIM),
            ("linear_attn.out_proj.weight", "ssm_out.weight", self.hidden, values),
        ]

    def text_config(self) -> dict[str, Any]:
        """The fields of config.json, which Qwen3.5 nests under `text_config`."""
        rope: dict[str, Any] = {"rope_type": "default", "rope_theta": self.theta}
        config: dict[str, Any] = {
            "model_type": self.model_type,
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
        if self.experts:
            config |= {
                "num_experts": self.experts,
                "num_experts_per_tok": self.used_experts,
                "moe_intermediate_size": self.expert_width,
                "norm_topk_prob": True,
                "decoder_sparse_step": 1,
                "mlp_only_layers": [],
            }
            if self.hybrid:
                config["shared_expert_intermediate_size"] = self.feed_forward
        if self.family == "smollm3":  # whose default ids lie beyond a small vocabulary
            config |= dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id"])
        if self.family == "qwen3_5":
            rope["mrope_section"] = [11, 11, 10]
            config["model_type"] += "_text"
        if self.hybrid:
            rope["partial_rotary_factor"] = 0.25
            kinds = ["linear_attention", "full_attention"]
            config |= {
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
    "qwen3.6-35b-a3b": replace(
        Shape("qwen3_5", 2048, 40, 16, 2, 256, 512, 248320, False, 1e7, 262144, 16, 32),
        experts=256,
        used_experts=8,
        expert_width=512,
    ),
    "qwen3-coder-next": replace(
        Shape("qwen3_next", 2048, 48, 16, 2, 256, 512, 151936, False, 5e6, 262144, 16, 32),
        experts=512,
        used_experts=10,
        expert_width=512,
    ),
    "qwen3-30b-a3b": replace(
        Shape("qwen3", 2048, 48, 32, 4, 128, 0, 151936, False, 1e6, 40960),
        experts=128,
        used_experts=8,
        expert_width=768,
    ),
}
