#include "decode/sampler.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <limits>

#include "base/error.h"
#include "base/format.h"
#include "base/numbers.h"

namespace tokspur {
namespace {

// One vector pass finds each block's maximum; later steps open only the blocks that can matter.
constexpr size_t kScoreBlock = 128;
constexpr float kNever = -std::numeric_limits<float>::infinity();
// 2^18 tokens with weights of e^-30 hold under 2^-25 of the total: less than its rounding.
constexpr float kNegligibleLogWeight = -30;

using FourFloats = float __attribute__((vector_size(16)));
using FourFlags = int32_t __attribute__((vector_size(16)));

FourFloats larger_of(FourFloats a, FourFloats b) { return a > b ? a : b; }

// NaN if the block holds a NaN or +infinity.
float block_maximum(const float* block) {
  FourFloats even = {kNever, kNever, kNever, kNever};
  FourFloats odd = even;
  FourFlags sound = {-1, -1, -1, -1};
  for (size_t i = 0; i < kScoreBlock; i += 8) {
    FourFloats first;
    FourFloats second;
    std::memcpy(&first, block + i, sizeof first);
    std::memcpy(&second, block + i + 4, sizeof second);
    even = larger_of(even, first);
    odd = larger_of(odd, second);
    sound &= (first < -kNever) & (second < -kNever);
  }
  if ((sound[0] & sound[1] & sound[2] & sound[3]) == 0) return NAN;
  even = larger_of(even, odd);
  return std::max({even[0], even[1], even[2], even[3]});
}

// Of 64 scores, keeps those whose bits are set.
void mask_scores(float* scores, uint64_t bits) {
  constexpr FourFlags kLaneBits = {1, 2, 4, 8};
  constexpr FourFloats kRefused = {kNever, kNever, kNever, kNever};
  for (size_t i = 0; i < 64; i += 4, bits >>= 4) {
    FourFloats four;
    std::memcpy(&four, scores + i, sizeof four);
    four = (kLaneBits & static_cast<int32_t>(bits & 15)) != 0 ? four : kRefused;
    std::memcpy(scores + i, &four, sizeof four);
  }
}

// SplitMix64's finaliser: every bit of the input reaches every bit of the output.
uint64_t scrambled(uint64_t bits) {
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return bits ^ bits >> 31;
}

}  // namespace

double uniform_at(uint64_t seed, uint32_t position) {
  const uint64_t bits = scrambled(scrambled(seed) + (position + 1ULL) * 0x9e3779b97f4a7c15);
  return static_cast<double>(bits >> 11) * 0x1p-53;
}

Sampler::Sampler(Sampling settings, std::span<const Token> prompt, std::span<const Token> textless,
                 Constraint* constraint)
    : settings_(std::move(settings)),
      textless_(textless),
      constraint_(constraint),
      position_(static_cast<uint32_t>(prompt.size())) {
  if (settings_.repetition_penalty != 1) {
    for (const Token token : prompt) reply_counts_.try_emplace(token, 0);
  }
}

SampledToken Sampler::next(std::span<const float> logits) {
  scores_.resize(round_up(logits.size(), kScoreBlock), kNever);
  std::copy(logits.begin(), logits.end(), scores_.begin());
  for (const Token token : textless_) scores_[token] = kNever;

  SampledToken sampled;
  double log_total = 0;
  if (settings_.top_logprobs) {
    const float best = find_block_maxima();
    double total = 0;
    for (size_t i = 0; i < logits.size(); ++i) total += std::exp(scores_[i] - best);
    log_total = best + std::log(total);
    if (*settings_.top_logprobs > 0) {
      gather(kNever, *settings_.top_logprobs);
      std::sort(candidates_.begin(), candidates_.end());
      for (const Candidate& likely : candidates_) {
        sampled.likeliest.push_back({likely.token, static_cast<float>(likely.score - log_total)});
      }
    }
  }

  adjust_scores();
  const float best = find_block_maxima();
  sampled.token = draw(constraint_ != nullptr && constraint_->binds() ? constrain() : best);
  if (constraint_ != nullptr) {
    const SettledToken settled = constraint_->settle(sampled.token);
    sampled.token = settled.token;
    sampled.forced = settled.forced;
  }
  if (settings_.top_logprobs)
    sampled.logprob = static_cast<float>(logits[sampled.token] - log_total);
  ++reply_counts_[sampled.token];
  ++position_;
  return sampled;
}

void Sampler::adjust_scores() {
  const float repetition = settings_.repetition_penalty;
  for (const auto& [token, count] : reply_counts_) {
    float& score = scores_[token];
    score = score > 0 ? score / repetition : score * repetition;
    if (count == 0) continue;
    score -= settings_.presence_penalty + settings_.frequency_penalty * static_cast<float>(count);
  }
  for (const auto& [token, bias] : settings_.logit_bias) scores_[token] += bias;
}

// Returns the highest score.
float Sampler::find_block_maxima() {
  block_maxima_.resize(scores_.size() / kScoreBlock);
  float best = kNever;
  bool sound = true;
  for (size_t block = 0; block < block_maxima_.size(); ++block) {
    block_maxima_[block] = block_maximum(&scores_[block * kScoreBlock]);
    sound = sound && !std::isnan(block_maxima_[block]);
    best = std::max(best, block_maxima_[block]);
  }
  if (!sound || best == kNever) {
    throw Error(
        formatted("the model gave NaN or infinite logits at position {}: its weights may "
                  "be damaged",
                  position_));
  }
  return best;
}

// Takes refused tokens out of the draw, and returns the highest score that is left.
float Sampler::constrain() {
  if (!constrain_likeliest()) apply_mask(constraint_->mask());
  const float best = *std::max_element(block_maxima_.begin(), block_maxima_.end());
  if (best == kNever) throw Error("the vocabulary has no token that the reply could go on with");
  return best;
}

// A draw among the best k tokens needs no verdict on those below the best k that are allowed, so
// tokens are tested from the best down. False if too few of them are allowed for that to pay.
bool Sampler::constrain_likeliest() {
  constexpr size_t kLargestTopK = 256;
  constexpr size_t kTestsPerAllowed = 48;
  const size_t wanted = settings_.temperature == 0 ? 1 : settings_.top_k;
  if (wanted == 0 || wanted > kLargestTopK) return false;
  std::vector<Candidate> blocks(block_maxima_.size());  // a heap, by each one's best untested token
  for (size_t block = 0; block < blocks.size(); ++block) {
    blocks[block] = {block_maxima_[block], static_cast<Token>(block * kScoreBlock), 0};
  }
  const auto worse = [](const Candidate& a, const Candidate& b) { return b < a; };
  std::make_heap(blocks.begin(), blocks.end(), worse);
  candidates_.clear();
  for (size_t tests = 0; candidates_.size() < wanted && blocks.front().score != kNever &&
                         tests < kTestsPerAllowed * (candidates_.size() + 1);
       ++tests) {
    std::pop_heap(blocks.begin(), blocks.end(), worse);
    Candidate& block = blocks.back();
    float* scores = &scores_[block.token];
    float* best = std::find(scores, scores + kScoreBlock, block.score);
    const auto token = static_cast<Token>(best - scores_.data());
    if (constraint_->allows(token)) candidates_.push_back({*best, token, 0});
    *best = kNever;
    block.score = block_maxima_[token / kScoreBlock] = block_maximum(scores);
    std::push_heap(blocks.begin(), blocks.end(), worse);
  }
  for (const Candidate& allowed : candidates_) {
    scores_[allowed.token] = allowed.score;
    float& maximum = block_maxima_[allowed.token / kScoreBlock];
    maximum = std::max(maximum, allowed.score);
  }
  return candidates_.size() == wanted;
}

// A block with no allowed token keeps its scores, since its maximum keeps it from being opened.
void Sampler::apply_mask(std::span<const uint64_t> mask) {
  static_assert(kScoreBlock == 2 * 64);
  const auto word = [&](size_t index) { return index < mask.size() ? mask[index] : 0; };
  for (size_t block = 0; block < block_maxima_.size(); ++block) {
    const uint64_t low = word(2 * block);
    const uint64_t high = word(2 * block + 1);
    if ((low & high) == UINT64_MAX) continue;
    float* scores = &scores_[block * kScoreBlock];
    if ((low | high) == 0) {
      block_maxima_[block] = kNever;
      continue;
    }
    mask_scores(scores, low);
    mask_scores(scores + 64, high);
    block_maxima_[block] = block_maximum(scores);
  }
}

// The candidates become the best `limit` tokens (all, for 0) with scores of `floor` or more.
void Sampler::gather(float floor, uint32_t limit) {
  floor = std::max(floor, std::numeric_limits<float>::lowest());
  if (limit > 0 && limit <= block_maxima_.size()) {
    // Each of the best `limit` blocks holds a token that reaches the last one's maximum.
    std::vector<float> maxima = block_maxima_;
    std::nth_element(maxima.begin(), maxima.begin() + limit - 1, maxima.end(), std::greater<>());
    floor = std::max(floor, maxima[limit - 1]);
  }
  candidates_.clear();
  for (size_t block = 0; block < block_maxima_.size(); ++block) {
    if (block_maxima_[block] < floor) continue;
    for (size_t i = block * kScoreBlock; i < (block + 1) * kScoreBlock; ++i) {
      if (scores_[i] >= floor) candidates_.push_back({scores_[i], static_cast<Token>(i), 0});
    }
  }
  if (limit > 0 && limit < candidates_.size()) {
    std::vector<Candidate> ranked = candidates_;
    std::nth_element(ranked.begin(), ranked.begin() + limit - 1, ranked.end());
    std::erase_if(candidates_, [&](const Candidate& other) { return ranked[limit - 1] < other; });
  }
}

// Finds the last member of the nucleus by selection on mass, in linear time.
void Sampler::keep_nucleus() {
  double total = 0;
  for (const Candidate& candidate : candidates_) total += candidate.weight;
  // Tokens that are lighter than this cannot fill the share outside the nucleus between them.
  const double light = total * (1 - settings_.top_p) / static_cast<double>(candidates_.size());
  std::erase_if(candidates_, [&](const Candidate& other) { return other.weight < light; });

  std::vector<Candidate> ranked = candidates_;
  double missing = total * settings_.top_p;
  auto first = ranked.begin();
  for (auto end = ranked.end(); end - first > 1;) {
    const auto middle = first + (end - first) / 2;
    std::nth_element(first, middle, end);
    double better_half = 0;
    for (auto at = first; at != middle; ++at) better_half += at->weight;
    if (better_half >= missing) {
      end = middle;
    } else {
      missing -= better_half;
      first = middle;
    }
  }
  std::erase_if(candidates_, [&](const Candidate& other) { return *first < other; });
}

Token Sampler::draw(float best) {
  const float temperature = settings_.temperature;
  if (temperature == 0) {
    gather(best, 0);
    return candidates_.front().token;
  }
  // min_p can prune early only if no nucleus has to be measured against the whole.
  const float lowest = settings_.top_p < 1 || settings_.min_p == 0 ? kNegligibleLogWeight
                                                                   : std::log(settings_.min_p) - 1;
  gather(best + lowest * temperature, settings_.top_k);
  for (Candidate& candidate : candidates_) {
    candidate.weight = std::exp((candidate.score - best) / temperature);
  }
  if (settings_.top_p < 1) keep_nucleus();
  std::erase_if(candidates_,
                [&](const Candidate& other) { return other.weight < settings_.min_p; });

  double total = 0;
  for (const Candidate& candidate : candidates_) total += candidate.weight;
  double remaining = uniform_at(settings_.seed, position_) * total;
  for (const Candidate& candidate : candidates_) {
    remaining -= candidate.weight;
    if (remaining < 0) return candidate.token;
  }
  return candidates_.back().token;
}

}  // namespace tokspur
