#include "engine/governed_runner.h"

#include <algorithm>
#include <utility>

namespace tokspur {

class GovernedRunner::Sink final : public OutputStream {
 public:
  Sink(GovernedRunner& owner, OutputStream& sink, size_t prompt_tokens)
      : owner_(owner), sink_(sink), tokens_(prompt_tokens) {}

  void reused(size_t tokens) override { sink_.reused(tokens); }
  void reached(size_t tokens) override { sink_.reached(tokens); }
  void missed(const Miss& miss) override { sink_.missed(miss); }
  void speculated(const AcceptanceStats& acceptance) override { sink_.speculated(acceptance); }
  bool cancelled() const override {
    owner_.make_room();
    return sink_.cancelled();
  }
  bool take(SampledToken token) override {
    owner_.kept_tokens_ = std::max(owner_.kept_tokens_, ++tokens_);
    const bool more = sink_.take(std::move(token));
    owner_.make_room();
    return more;
  }

 private:
  GovernedRunner& owner_;
  OutputStream& sink_;
  uint64_t tokens_;
};

void GovernedRunner::generate(const Request& request, Sampler& sampler, OutputStream& sink) {
  engine_thread_ = std::this_thread::get_id();
  if (request.metadata.kind == RequestKind::main) kept_tokens_ = 0;
  kept_tokens_ = std::max<uint64_t>(kept_tokens_, request.prompt.size());
  make_room();
  Sink governed(*this, sink, request.prompt.size());
  source_.generate(request, sampler, governed);
}

// Idle work holds references to the caches, so it stops before they give way.
void GovernedRunner::idle(const std::function<bool()>& interrupted) {
  make_room();
  source_.idle([&] { return interrupted() || room_wanted(); });
  make_room();
}

Ledger::Grant GovernedRunner::admit(uint64_t bytes, uint64_t held) {
  if (std::this_thread::get_id() != engine_thread_.load()) return governor_.admit(bytes, held);
  return governor_.admit(bytes, [&](uint64_t lacking) { source_.evict(lacking); });
}

// One conversation has its pages, and states after its preamble and around its latest reply, each
// with a page of its own.
bool GovernedRunner::room_wanted() {
  constexpr uint64_t kStates = 4;
  const uint64_t keep = costs_.kv_bytes_per_token * (kept_tokens_ + kStates * kPageTokens) +
                        kStates * costs_.recurrent_state_bytes;
  return governor_.wants_room(Governor::Clock::now(), keep);
}

void GovernedRunner::make_room() {
  if (room_wanted()) governor_.make_room([&](uint64_t bytes) { source_.evict(bytes); });
}

}  // namespace tokspur
