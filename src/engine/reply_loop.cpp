#include "engine/reply_loop.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace tokspur {

ReplyLoop::ReplyLoop(Model& model, PrefixCache& context, Sampler& sampler, OutputStream& sink,
                     Proposer* proposer, const ReplyBounds& bounds)
    : model_(model),
      cache_(context),
      sampler_(sampler),
      sink_(sink),
      proposer_(proposer),
      bounds_(bounds) {}

std::vector<Token> ReplyLoop::run(std::span<float> logits) {
  logits_ = logits;
  for (bool more = deliver(sampler_.next(logits_)); more;) more = verify_step();
  return std::move(reply_);
}

// Returns whether another token is wanted.
bool ReplyLoop::deliver(SampledToken sampled) {
  reply_.push_back(sampled.token);
  return sink_.take(std::move(sampled));
}

// Row 0 reads the reply's last token, and row i + 1 the ith that is proposed. A row counts if the
// token that it read is the one that was sampled from the row before.
bool ReplyLoop::verify_step() {
  const size_t start = reply_.size();
  if (reply_.back() == bounds_.call_open) cache_.save(CheckpointKind::calls);
  const Proposal proposal = propose_and_read();
  const auto rows = static_cast<uint32_t>(proposal.tokens.size() + 1);

  bool more = true;
  for (uint32_t row = 0;; ++row) {
    const uint32_t place = row % proposal.scored_together;
    if (place == 0 && row > 0) score(row, std::min(proposal.scored_together, rows - row));
    more = deliver(sample(place));
    if (!more || row + 1 == rows || reply_.back() != proposal.tokens[row] ||
        reply_.back() == bounds_.call_open) {
      break;
    }
  }

  const std::span<const Token> reply = reply_;
  if (rows > 1) cache_.commit(reply.subspan(start - 1, reply.size() - start));
  if (proposer_ != nullptr) proposer_->settle(reply.subspan(start));
  return more;
}

// Runs the round's pass and scores its first rows. Speculation never makes a reply fail for want of
// memory: the reply goes on without it.
Proposal ReplyLoop::propose_and_read() {
  const size_t length = cache_.length();
  if (proposer_ != nullptr) {
    try {
      const size_t rows = std::min(
          {size_t{bounds_.rows}, bounds_.tokens - reply_.size(), cache_.rows_before_checkpoint()});
      const Proposal proposal = proposer_->propose(reply_, rows - 1);
      if (proposal.tokens.empty()) {
        decode_plainly();
        return {};
      }
      TOKSPUR_ASSERT(proposal.tokens.size() < rows);
      std::vector<Token> tokens = {reply_.back()};
      tokens.insert(tokens.end(), proposal.tokens.begin(), proposal.tokens.end());
      cache_.verify(tokens);
      score(0, std::min<size_t>(proposal.scored_together, tokens.size()));
      return proposal;
    } catch (const MemoryError&) {
      if (cache_.length() != length) throw;
      disable();
    }
  }
  decode_plainly();
  return {};
}

void ReplyLoop::decode_plainly() {
  cache_.append(reply_.back());
  score(0, 1);
}

void ReplyLoop::disable() {
  std::exchange(proposer_, nullptr)->disable();
  model_.release_verification();
}

void ReplyLoop::score(uint32_t first_row, uint32_t rows) {
  cache_.with_room([&] { scored_ = model_.logit_rows(cache_.latest_pass(), first_row, rows); });
  highest_ = {};
  const uint32_t count = sampler_.deciding_logits(std::min(kMaxTopLogits, scored_.width));
  if (count == 0) return;
  try {
    highest_ = model_.highest(scored_, count);
  } catch (const MemoryError&) {
    return;  // whole rows need no more memory
  }
}

SampledToken ReplyLoop::sample(uint32_t scored_row) {
  if (const size_t count = highest_.count; count > 0) {
    std::optional<SampledToken> sampled =
        sampler_.next_among(std::span(highest_.tokens).subspan(scored_row * count, count),
                            std::span(highest_.logits).subspan(scored_row * count, count));
    if (sampled) return std::move(*sampled);
  }
  model_.backend().download(logits_.data(), scored_.part(scored_row, 1).slice());
  return sampler_.next(logits_);
}

}  // namespace tokspur
