#include "backend/gpu/drafting.h"

#include "backend/gpu/kernels/params.h"
#include "base/error.h"
#include "base/numbers.h"

namespace tokspur {

static_assert(kTapChannels == TwoTaps::kGroup);

void top_k_on(Device& device, Scratch& lists, Rows logits, Slice tokens, Rows scores) {
  TOKSPUR_ASSERT(scores.width <= kMaxTopLogits && tokens.bytes == scores.slice().bytes);
  const auto stretches_of = [](uint32_t width) { return divide_up(width, kTopKStretch); };
  // Scores and tokens, in two copies that take turns.
  const size_t bytes =
      round_up(sizeof(float) * logits.count * stretches_of(logits.width) * scores.width, 64);
  const Slice memory = lists.reserve(4 * bytes);
  const void* from_scores = logits.address;
  const void* from_tokens = nullptr;
  for (uint32_t width = logits.width, turn = 0;; turn ^= 1) {
    const uint32_t stretches = stretches_of(width);
    const std::byte* list = memory.address + 2 * bytes * turn;
    const void* to_scores = stretches == 1 ? scores.slice().address : list;
    const void* to_tokens = stretches == 1 ? tokens.address : list + bytes;
    device.run("top_k", {32, stretches, logits.count},
               TopKArgs{width, stretches, scores.width, from_tokens != nullptr},
               {from_scores, from_tokens, to_scores, to_tokens});
    if (stretches == 1) return;
    width = stretches * scores.width;
    from_scores = to_scores;
    from_tokens = to_tokens;
  }
}

void mix_taps_on(Device& device, const TwoTaps& taps, Rows in, Rows out) {
  device.run("mix_taps", {kTapThreads, divide_up(in.width / 4, kTapThreads), in.count},
             TapArgs{in.width, taps.side == TwoTaps::Side::leaving},
             {taps.base, taps.factors.address, in.address, taps.entered.address, out.address});
}

}  // namespace tokspur
