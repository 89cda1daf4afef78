// Qwen3 and Qwen3-Coder: attention with query and key norms, with experts or without.
#include "model/families/family.h"
#include "model/families/qwen_presets.h"

namespace tokspur {

Family qwen3_family() {
  return {
      .name = "qwen3",
      .architectures =
          {
              {.model_type = "qwen3", .gguf_name = "qwen3", .head_dim = 128},
              {.model_type = "qwen3_moe", .gguf_name = "qwen3moe", .experts = true, .kv_heads = 4},
          },
      .head_norms = true,
      .end_tokens = kChatMlAndLlama3EndTokens,
      .sampling =
          {
              .plain = {.temperature = 0.7F, .top_k = 20, .top_p = 0.8F},
              .thinking = kQwenThinking,
              .with_efforts = kQwenWithEfforts,
              .coder =
                  SamplingPreset{
                      .temperature = 0.7F, .top_k = 20, .top_p = 0.8F, .repetition_penalty = 1.05F},
          },
      .chat_template = {.thinks = true},
  };
}

}  // namespace tokspur
