#include "cache/prefix_cache.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/format.h"
#include "cache/checkpoint_plan.h"

namespace tokspur {
namespace {

// What one turn holds and one pass copies, with a few earlier boundaries.
constexpr size_t kFewStates = 12;
// Short passes lose little to an interruption, and still keep a GPU busy.
constexpr uint32_t kIdlePassRows = 512;
constexpr size_t kReplyInterval = 2 * kInterval;

uint64_t default_budget(const Ledger& ledger, SequenceCosts costs, size_t context) {
  const uint64_t spare = ledger.ceiling() - std::min(ledger.ceiling(), ledger.used());
  const uint64_t conversation = context * costs.token_bytes + kFewStates * costs.state_bytes;
  return std::min(spare, std::max(spare / 2, conversation));
}

}  // namespace

PrefixCache::PrefixCache(Model& model, const Ledger& ledger, const PrefixCacheOptions& options)
    : model_(model),
      ledger_(ledger),
      lower_(options.lower),
      costs_{model.costs().recurrent_state_bytes, model.costs().kv_bytes_per_token},
      budget_(options.budget.value_or(default_budget(ledger, costs_, options.context))),
      tree_(costs_) {}

CacheHit PrefixCache::begin_request(std::span<const Token> prompt, Priority priority,
                                    const Interruption& cancelled) {
  TOKSPUR_ASSERT(!prompt.empty() && tokens_.empty());
  tree_.begin_request(priority);
  return resume(prompt, prompt.size() - 1, cancelled);
}

CacheHit PrefixCache::resume(std::span<const Token> tokens, size_t limit,
                             const Interruption& cancelled) {
  const PrefixTree::Match match = tree_.visit(tokens, limit);
  const auto start_from = [&](Sequence sequence, size_t length) {
    live_ = std::move(sequence);
    live_.truncate(static_cast<uint32_t>(length));
    tokens_.assign(tokens.data(), tokens.data() + length);
    last_checkpoint_ = length;
  };
  start_from(match.sequence != nullptr ? *match.sequence : Sequence(), match.held);

  while (lower_ != nullptr && tokens.size() - match.held > kAllowance) {
    try {
      const std::optional<Sequence> stored = lower_->restore(tokens.first(limit), live_, cancelled);
      if (!stored) break;
      start_from(*stored, stored->length());
      keep(live_, CheckpointKind::message);
      tree_.mark_taken(tokens_);
      break;
    } catch (const MemoryError&) {
      if (!tree_.evict(Pinned::stay)) break;
    }
  }
  return {tokens_.size(), std::max(match.seen, tokens_.size()),
          match.differs && match.seen >= tokens_.size()};
}

std::optional<uint32_t> PrefixCache::read(std::span<const Token> prompt,
                                          std::span<const Checkpoint> marks,
                                          const Interruption& cancelled) {
  return prefill_chunks(prompt, marks, model_.backend().prefill_rows(), Pinned::may_go, cancelled);
}

std::optional<uint32_t> PrefixCache::prefill_chunks(std::span<const Token> tokens,
                                                    std::span<const Checkpoint> marks,
                                                    size_t pass_rows, Pinned pinned,
                                                    const Interruption& cancelled) {
  std::vector<Checkpoint> plan;
  if (costs_.state_bytes > 0) {  // attention alone can be cut anywhere
    const size_t most = std::max<uint64_t>(budget_ / costs_.state_bytes / 2, kFewStates / 2);
    plan = plan_checkpoints(marks, {tokens_.size(), tokens.size(), pass_rows, most});
    for (const Checkpoint& mark : marks) {
      if (mark.position == tokens_.size() && mark.place >= CheckpointKind::reply)
        keep(live_, mark.place);
    }
  }
  for (auto next = plan.begin();;) {
    const size_t start = tokens_.size();
    const size_t rows = std::min(pass_rows, tokens.size() - start);
    const auto first = next;
    while (next != plan.end() && next->position <= start + rows) ++next;
    if (!prefill_chunk(tokens.subspan(start, rows), {first, next}, pinned, cancelled)) return {};
    if (start + rows == tokens.size()) return rows - 1;
    // A GPU would otherwise be handed the whole prompt before a cancellation could be seen.
    model_.backend().finish();
  }
}

bool PrefixCache::prefill_chunk(std::span<const Token> chunk, std::vector<Checkpoint> saves,
                                Pinned pinned, const Interruption& cancelled) {
  // A refusal that can be foreseen would first allocate and clear each state that fits.
  const auto too_much = [&] {
    return ledger_.used() + saves.size() * costs_.state_bytes > ledger_.ceiling();
  };
  while (!saves.empty() && too_much()) make_room(saves, pinned);

  for (;;) {
    std::vector<uint32_t> checkpoint_after;
    checkpoint_after.reserve(saves.size());
    for (const Checkpoint& mark : saves) checkpoint_after.push_back(mark.position - tokens_.size());
    try {
      pass_ = model_.forward({Phase::prefill, {{&live_, chunk}}, checkpoint_after, cancelled});
      break;
    } catch (const MemoryError&) {
      if (!make_room(saves, pinned)) throw;
    }
  }
  if (pass_.cancelled) return false;
  std::vector<Sequence> states = std::exchange(pass_.checkpoints, {});
  tokens_.insert(tokens_.end(), chunk.begin(), chunk.end());
  try {
    check_logits(chunk.size() - 1, pinned);
  } catch (...) {
    abandon_request();
    throw;
  }
  for (size_t i = 0; i < saves.size(); ++i) keep(states[i], saves[i].place);
  states.clear();
  trim();
  return true;
}

// A NaN in a page or a state reaches every later row, so a pass's last row vouches for all of it.
void PrefixCache::check_logits(uint32_t row, Pinned pinned) {
  for (;;) {
    try {
      if (model_.highest(model_.logit_rows(pass_, row, 1), 1).logits.front() < kLargestScore)
        return;
      break;
    } catch (const MemoryError&) {
      if (!tree_.evict(pinned)) throw;
    }
  }
  throw Error(
      formatted("the model gave NaN or infinite logits at position {}: its weights may be damaged",
                tokens_.size()));
}

// Makes room for a pass by dropping one state, and returns false if none is left. Those that are
// yet to be saved share the loss with those in the tree.
bool PrefixCache::make_room(std::vector<Checkpoint>& saves, Pinned pinned) {
  if (tree_.checkpoint_count() > saves.size() && tree_.evict(Pinned::stay)) return true;
  if (saves.empty()) return tree_.evict(pinned);
  saves.erase(
      std::min_element(saves.begin(), saves.end(),
                       [](const Checkpoint& a, const Checkpoint& b) { return a.place < b.place; }));
  return true;
}

void PrefixCache::append(Token token) {
  checkpoint_if_due();
  with_room([&] { pass_ = model_.forward({Phase::decode, {{&live_, {&token, 1}}}}); });
  tokens_.push_back(token);
}

void PrefixCache::verify(std::span<const Token> tokens) {
  checkpoint_if_due();
  with_room(
      [&] { pass_ = model_.forward({Phase::decode, {{&live_, tokens, StateUpdate::keep}}}); });
}

void PrefixCache::commit(std::span<const Token> accepted) {
  with_room([&] { model_.commit(pass_, 0, accepted.size()); });
  tokens_.insert(tokens_.end(), accepted.begin(), accepted.end());
}

std::vector<Token> PrefixCache::propose(Token next, uint32_t count) {
  std::vector<Token> tokens;
  with_room([&] { tokens = model_.propose(live_, next, count); });
  return tokens;
}

size_t PrefixCache::rows_before_checkpoint() const {
  const size_t unsaved = tokens_.size() - last_checkpoint_;
  return unsaved < kReplyInterval ? kReplyInterval - unsaved : kReplyInterval;
}

void PrefixCache::checkpoint_if_due() {
  if (tokens_.size() >= last_checkpoint_ + kReplyInterval) save(CheckpointKind::interval);
}

void PrefixCache::save(CheckpointKind place) {
  if (costs_.state_bytes == 0 || tokens_.size() - last_checkpoint_ <= kAllowance) return;
  keep(live_, place);
  trim();
}

void PrefixCache::end_request() {
  keep(live_, CheckpointKind::end);
  abandon_request();
}

void PrefixCache::abandon_request() {
  live_ = {};
  tokens_.clear();
  trim();
}

bool PrefixCache::prefetch(std::span<const Token> tokens, std::span<const Checkpoint> marks,
                           const Interruption& interrupted) {
  tree_.return_to_main();
  if (tokens.size() - tree_.visit(tokens, tokens.size()).held <= kAllowance) return true;
  // Waiting for each layer leaves a GPU with no more than that one to finish.
  const auto cancelled = [&] {
    model_.backend().finish();
    return interrupted();
  };
  bool done = true;
  try {
    const size_t rows = std::min(model_.backend().prefill_rows(), kIdlePassRows);
    done = resume(tokens, tokens.size(), cancelled).reused == tokens.size() ||
           prefill_chunks(tokens, marks, rows, Pinned::stay, cancelled).has_value();
  } catch (const MemoryError&) {
    live_ = {};
  }
  end_request();
  return done;
}

void PrefixCache::write_back(const Interruption& interrupted, Need least) {
  while (lower_ != nullptr && !interrupted()) {
    const std::optional<PrefixTree::Offer> offer = tree_.next_offer();
    if (!offer || offer->need < least) return;
    if (!lower_->store(offer->tokens, offer->sequence, offer->need, interrupted)) return;
    tree_.mark_taken(offer->tokens);
  }
}

void PrefixCache::with_room(const std::function<void()>& work) {
  for (;;) {
    try {
      return work();
    } catch (const MemoryError&) {
      const bool emptied = live_.length() != tokens_.size();
      if (emptied || !tree_.evict(Pinned::may_go)) throw;
    }
  }
}

void PrefixCache::evict(uint64_t bytes) {
  const uint64_t target = used_bytes() - std::min(bytes, used_bytes());
  while (used_bytes() > target && tree_.evict(Pinned::may_go)) {
  }
}

void PrefixCache::clear() {
  live_ = {};
  tokens_.clear();
  tree_.clear();
}

PrefixCacheUsage PrefixCache::usage() const {
  return {budget_, used_bytes(), tree_.checkpoint_count(), tree_.held_tokens(), tree_.evictions()};
}

void PrefixCache::keep(const Sequence& sequence, CheckpointKind place) {
  if (sequence.length() == 0) return;
  tree_.keep(std::span(tokens_).first(sequence.length()), sequence, place);
  last_checkpoint_ = sequence.length();
}

void PrefixCache::trim() {
  while (used_bytes() > budget_ && tree_.evict(Pinned::stay)) {
  }
}

uint64_t PrefixCache::used_bytes() const {
  return ledger_.used(Use::kv_pages) + ledger_.used(Use::recurrent_state);
}

}  // namespace tokspur
