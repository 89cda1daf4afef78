// Qwen3-Next and Qwen3-Coder-Next: Gated DeltaNet, gated attention and experts.
#include "model/families/family.h"
#include "model/families/qwen_presets.h"

namespace tokspur {

Family qwen3_next_family() {
  return {
      .name = "qwen3_next",
      .architectures = {{.model_type = "qwen3_next",
                         .gguf_name = "qwen3next",
                         .experts = true,
                         .kv_heads = 2,
                         .head_dim = 256}},
      .attention_interval = 4,
      .gated_attention = true,
      .head_norms = true,
      .shared_expert = true,
      .partial_rotary_factor = 0.25,
      .norm_topk_prob = true,
      .norms_lack_one = true,
      .fused_delta_net_input = true,
      .gguf_feed_forward_norm = "post_attention_norm",
      .end_tokens = kChatMlAndLlama3EndTokens,
      .sampling =
          {
              .plain = {.temperature = 0.7F, .top_k = 20, .top_p = 0.8F},
              .thinking = kQwenThinking,
              .with_efforts = kQwenWithEfforts,
              .coder = SamplingPreset{.temperature = 1, .top_k = 40, .top_p = 0.95F},
          },
      .chat_template = {.xml_calls = true},
  };
}

}  // namespace tokspur
