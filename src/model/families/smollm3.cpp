// SmolLM3: a Llama in which some layers have no RoPE.
#include "model/families/family.h"

namespace tokspur {

Family smollm3_family() {
  return {
      .name = "smollm3",
      .architectures = {{.model_type = "smollm3", .gguf_name = "smollm3", .kv_heads = 4}},
      .nope_interval = 4,
      .tie_word_embeddings = true,
      .gguf_rope_pairs = RopePairs::adjacent,
      .end_tokens = kChatMlAndLlama3EndTokens,
      .sampling = {.plain = {.temperature = 0.6F, .top_p = 0.95F}},
      .chat_template = {.thinks = true},
  };
}

}  // namespace tokspur
