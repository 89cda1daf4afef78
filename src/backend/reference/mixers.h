// Attention and Gated DeltaNet, one token at a time, up to their output matrices.
#pragma once

#include "backend/reference/maths.h"

namespace tokspur::reference {

// A page holds float32 [position][key, value][KV head][head_dim].
size_t attention_page_bytes(const AttentionShape& shape);

// Stores the key and value of one projected row at `position`, and attends from there.
Vector attention_step(const Attention& layer, const float* projected, std::span<const Slice> pages,
                      uint32_t position);

// Moves `state` past one projected row. It holds [value head][value][key], then the convolution's
// inputs as [age, oldest first][channel].
Vector delta_net_step(const DeltaNet& layer, const float* projected, float* state);

}  // namespace tokspur::reference
