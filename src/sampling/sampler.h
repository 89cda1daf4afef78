// From a row of logits to the next token.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <unordered_map>
#include <utility>
#include <vector>

#include "base/token.h"
#include "sampling/full_vocabulary_sampler.h"
#include "sampling/token_filter.h"

namespace tokspur {

// The steps apply in the order of these members. The defaults change nothing.
struct Sampling {
  float repetition_penalty = 1;  // scales the logits of tokens in the prompt or the reply
  float presence_penalty = 0;    // taken from the logit of each token in the reply
  float frequency_penalty = 0;   // taken once for each time that it occurs there
  std::vector<std::pair<Token, float>> logit_bias;
  float temperature = 1;  // 0 takes the highest logit
  uint32_t top_k = 0;     // 0 keeps every token; ties go to the lower id
  float top_p = 1;        // keeps the fewest tokens that hold this share of what top_k left
  float min_p = 0;        // drops tokens below this share of the likeliest one's probability
  uint64_t seed = 0;
  // Asks for log-probabilities, with this many of the likeliest tokens beside the sampled one.
  std::optional<uint32_t> top_logprobs;
};

// Natural logarithm of the model's own probability, before any step of Sampling.
struct TokenLogprob {
  Token token = 0;
  float logprob = 0;
};

struct SampledToken {
  Token token = 0;
  float logprob = 0;                    // set if top_logprobs is
  std::vector<TokenLogprob> likeliest;  // best first
  Forced forced = Forced::no;
};

// The number in [0, 1) that chooses the token at `position`.
double uniform_at(uint64_t seed, uint32_t position);

// Samples one reply. It keeps no random state: a token follows from the seed, its position, its
// logits and the tokens before it.
class Sampler {
 public:
  // `textless` are ascending ids that are never sampled, and must outlive the sampler. So must the
  // constraint, if there is one: tokens are drawn as if those that it refuses had logits of
  // -infinity.
  Sampler(Sampling settings, std::span<const Token> prompt, std::span<const Token> textless,
          TokenFilter* constraint = nullptr);

  // The token that follows the prompt and those sampled so far. Throws Error if a logit is NaN or
  // +infinity.
  SampledToken next(std::span<const float> logits);

  // How many of a row's highest logits nearly always decide its token, or 0 if that takes more
  // than `most`, or the whole row.
  uint32_t deciding_logits(uint32_t most) const;
  // next(), given only the row's highest logits, the best first, where NaN counts as the highest
  // number. Gives nothing, and changes nothing, unless the rest of the row can make no difference.
  std::optional<SampledToken> next_among(std::span<const Token> tokens,
                                         std::span<const float> logits);

 private:
  struct Candidate {
    float score;
    Token token;
    float weight;  // in proportion to its probability; the best has 1

    bool operator<(const Candidate& other) const {
      return score > other.score || (score == other.score && token < other.token);
    }
  };

  double describe_row(SampledToken& sampled);
  float penalised(float score, uint32_t count) const;
  void adjust_scores();
  float find_block_maxima();
  float constrain();
  bool constrain_likeliest();
  void apply_mask(std::span<const uint64_t> mask);
  void gather(float floor, uint32_t limit);
  void keep_nucleus();
  float floor_below(float best) const;
  Token draw(float best);
  Token draw_candidate(float best);
  void settle(SampledToken& sampled, Token drawn);

  Sampling settings_;
  std::span<const Token> textless_;
  TokenFilter* constraint_;
  uint32_t position_;
  std::unordered_map<Token, uint32_t> reply_counts_;  // 0 for a token only in the prompt
  std::vector<float> scores_;                         // the logits, padded to whole blocks
  std::vector<float> block_maxima_;
  std::vector<Candidate> candidates_;  // in order of id
  FullVocabularySampler wide_;
};

}  // namespace tokspur
