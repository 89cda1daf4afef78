// Qwen3.5, 3.6 and 3.8: Gated DeltaNet and gated attention, with experts or without.
#include "model/families/family.h"
#include "model/families/qwen_presets.h"

namespace tokspur {

Family qwen3_5_family() {
  return {
      .name = "qwen3_5",
      .architectures =
          {
              {.model_type = "qwen3_5",
               .text_model_type = "qwen3_5_text",
               .gguf_name = "qwen35",
               .kv_heads = 4,
               .head_dim = 256},
              {.model_type = "qwen3_5_moe",
               .text_model_type = "qwen3_5_moe_text",
               .gguf_name = "qwen35moe",
               .experts = true,
               .kv_heads = 2,
               .head_dim = 256},
          },
      .attention_interval = 4,
      .gated_attention = true,
      .head_norms = true,
      .shared_expert = true,
      .partial_rotary_factor = 0.25,
      .norm_topk_prob = true,
      .norms_lack_one = true,
      .words_hold_marks = true,
      .gguf_head_order = HeadOrder::tiled,
      .gguf_feed_forward_norm = "post_attention_norm",
      .end_tokens = kChatMlAndLlama3EndTokens,
      .sampling =
          {
              .plain = {.temperature = 0.7F, .top_k = 20, .top_p = 0.8F, .presence_penalty = 1.5F},
              .thinking = kQwenThinking,
              .with_efforts = kQwenWithEfforts,
          },
      .chat_template = {.thinks = true, .xml_calls = true},
  };
}

}  // namespace tokspur
