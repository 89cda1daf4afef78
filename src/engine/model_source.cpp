#include "engine/model_source.h"

#include "base/error.h"

namespace tokspur {

void ModelSource::generate(const TurnRequest& request, Sampler& sampler, TokenSink& sink) try {
  sink.reused(context_.resume(request.prompt));
  const std::optional<uint32_t> last_row =
      context_.read(request.prompt, request.boundaries, [&] { return sink.cancelled(); });
  if (!last_row) return;
  for (uint32_t row = *last_row;; row = 0) {
    context_.with_room([&] { model_.logits(row, logits_); });
    SampledToken sampled = sampler.next(logits_);
    const Token token = sampled.token;
    if (!sink.take(std::move(sampled))) return;
    context_.append(token);
  }
} catch (const MemoryError&) {
  throw;
} catch (...) {
  // A device reports a fault some time after it, so no state can be trusted.
  context_.clear();
  throw;
}

}  // namespace tokspur
