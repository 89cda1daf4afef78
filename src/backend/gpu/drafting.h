// Dispatch of kernels/drafting.h.
#pragma once

#include "backend/gpu/device.h"
#include "backend/operators.h"
#include "backend/scratch.h"

namespace tokspur {

// As Operators'. `lists` holds what each dispatch leaves for the next.
void top_k_on(Device& device, Scratch& lists, Rows logits, Slice tokens, Rows scores);
void mix_taps_on(Device& device, const TwoTaps& taps, Rows in, Rows out);

}  // namespace tokspur
