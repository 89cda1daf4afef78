// Draws among all of a vocabulary's tokens, without ranking them or calling std::exp for each.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "base/token.h"

namespace tokspur {

// One vector pass finds each block's maximum; later steps open only the blocks that can matter.
inline constexpr size_t kScoreBlock = 128;

struct ScoreBlocks {
  std::span<const float> scores;  // in whole blocks
  std::span<const float> maxima;  // a block whose maximum is below the floor is not opened
  float best = 0;
  float floor = 0;  // lower scores have no weight; at most 80 temperatures below the best
  float temperature = 1;
};

// Its weights are within kWeightError of std::exp's. It gives a token only if every set of weights
// that close would give the same one, so it never changes what a seed draws.
class FullVocabularySampler {
 public:
  // Relative: a unit in the last place for the C library, and a little more for ours.
  static constexpr double kWeightError = 2.5e-7;

  // The sum of exp((score - best) / temperature).
  double weigh(const ScoreBlocks& blocks);
  // As Sampler defines it, for the number `uniform`. Nothing if it is too close to call.
  std::optional<Token> draw(const ScoreBlocks& blocks, float top_p, float min_p, double uniform);

 private:
  struct Ranked {
    float score;
    Token token;
  };

  std::optional<Ranked> last_of_nucleus(const ScoreBlocks& blocks, double total, double top_p);
  double keep_only(const ScoreBlocks& blocks, Ranked last, float min_p);
  std::optional<Token> token_at(double total, double uniform) const;

  std::vector<float> weights_;  // valid in the blocks whose sums are not 0
  std::vector<double> sums_;
};

}  // namespace tokspur
