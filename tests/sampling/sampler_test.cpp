#include "sampling/sampler.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <random>

#include "base/error.h"

namespace tokspur {
namespace {

using Tokens = std::vector<Token>;

// The definition of Sampling, by a full sort in double precision. Returns each id's probability.
std::vector<double> plain_distribution(const Sampling& settings, std::vector<float> logits,
                                       const Tokens& prompt, const Tokens& reply) {
  for (size_t id = 0; id < logits.size(); ++id) {
    float& logit = logits[id];
    const auto uses = static_cast<float>(std::count(reply.begin(), reply.end(), id));
    if (uses > 0 || std::count(prompt.begin(), prompt.end(), id) > 0) {
      logit = logit > 0 ? logit / settings.repetition_penalty : logit * settings.repetition_penalty;
    }
    if (uses > 0) logit -= settings.presence_penalty + settings.frequency_penalty * uses;
  }
  for (const auto& [token, bias] : settings.logit_bias) logits[token] += bias;

  Tokens order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](Token a, Token b) { return logits[a] > logits[b]; });
  std::vector<double> result(logits.size());
  if (settings.temperature == 0) {
    result[order[0]] = 1;
    return result;
  }
  if (settings.top_k > 0 && settings.top_k < order.size()) order.resize(settings.top_k);
  const auto weight = [&](Token id) {
    return std::exp((double{logits[id]} - logits[order[0]]) / settings.temperature);
  };
  double total = 0;
  for (const Token id : order) total += weight(id);
  double kept = 0;
  for (const Token id : order) {
    if ((kept > 0 && kept >= settings.top_p * total) || weight(id) < settings.min_p) break;
    kept += result[id] = weight(id);
  }
  for (double& probability : result) probability /= kept;
  return result;
}

template <class T>
T one_of(std::mt19937& random, std::initializer_list<T> values) {
  return values.begin()[random() % values.size()];
}

// In steps of 1/8, so that ties are common.
std::vector<float> random_logits(std::mt19937& random, size_t count) {
  std::vector<float> logits(count);
  for (float& logit : logits) logit = static_cast<float>(random() % 60 + random() % 60) / 8 - 9;
  return logits;
}

TEST(Sampler, AgreesWithItsPlainTwin) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 300; ++trial) {
    const auto vocabulary = one_of<size_t>(random, {5, 128, 700, 3001});
    const Sampling settings = {.repetition_penalty = one_of(random, {1.0F, 1.3F}),
                               .presence_penalty = one_of(random, {0.0F, 1.5F, -1.0F}),
                               .frequency_penalty = one_of(random, {0.0F, 0.4F}),
                               .logit_bias = {{3, one_of(random, {0.0F, 7.0F, -100.0F})}},
                               .temperature = one_of(random, {0.0F, 0.1F, 0.7F, 2.0F}),
                               .top_k = one_of(random, {0U, 0U, 1U, 4U, 20U, 500U}),
                               .top_p = one_of(random, {1.0F, 1.0F, 0.93F, 0.31F, 0.0F}),
                               .min_p = one_of(random, {0.0F, 0.0F, 0.05F, 1.0F}),
                               .seed = random()};
    const Tokens prompt = {0, 1, 4};
    const Tokens textless = {2};
    std::vector<float> logits = random_logits(random, vocabulary);
    std::vector<float> masked = logits;
    logits[2] = 50;
    masked[2] = -INFINITY;
    Sampler sampler(settings, prompt, textless);
    for (Tokens reply; reply.size() < 3;) {
      const std::vector<double> expected = plain_distribution(settings, masked, prompt, reply);
      const double point = uniform_at(settings.seed, prompt.size() + reply.size());
      const Token token = sampler.next(logits).token;
      const double before = std::accumulate(expected.begin(), expected.begin() + token, 0.0);
      // The sampler's weights are float32, which moves the edges by about 2^-23.
      ASSERT_GT(expected[token], 0) << trial;
      ASSERT_GE(point, before - 1e-6) << trial;
      ASSERT_LE(point, before + expected[token] + 1e-6) << trial;
      reply.push_back(token);
    }
  }
}

// A top_k that leaves out no token takes the plain way.
TEST(Sampler, AWideDrawGivesThePlainWaysToken) {
  std::mt19937 random(3);
  for (int trial = 0; trial < 200; ++trial) {
    Sampling settings = {.temperature = one_of(random, {1e-30F, 0.01F, 0.7F, 1.0F, 90.0F}),
                         .top_p = one_of(random, {1.0F, 1.0F, 0.9999F, 0.9F, 0.5F, 0.0F}),
                         .min_p = one_of(random, {0.0F, 0.0F, 1e-30F, 0.05F, 1.0F}),
                         .seed = random()};
    std::vector<float> logits = random_logits(random, 5000);
    if (const float spread = one_of(random, {0.0F, 1.0F, 9.0F}); spread > 0) {
      for (float& logit : logits) logit = std::normal_distribution(0.0F, spread)(random);
    }
    logits[7] = -INFINITY;
    Sampler wide(settings, {}, {});
    settings.top_k = logits.size();
    Sampler plain(settings, {}, {});
    for (int i = 0; i < 10; ++i)
      ASSERT_EQ(wide.next(logits).token, plain.next(logits).token) << trial;
  }
}

TEST(FullVocabularySampler, ItsWeightsAreWithinTheirBoundAndItDeclinesAtAnEdge) {
  std::vector<float> scores(kScoreBlock, -INFINITY);
  FullVocabularySampler wide;
  for (int step = 0; step <= 20000; ++step) {
    scores[0] = -0.004F * static_cast<float>(step);
    const double weight = wide.weigh({scores, {scores.data(), 1}, 0, -80});
    // The rest of the bound is for std::exp.
    ASSERT_NEAR(weight / std::exp(double{scores[0]}), 1,
                FullVocabularySampler::kWeightError - 0x1p-23)
        << step;
  }
  scores[0] = scores[1] = 0;
  const ScoreBlocks even = {scores, {scores.data(), 1}, 0, -30};
  EXPECT_EQ(wide.draw(even, 1, 0, 0.5 - 1e-6), 0);
  EXPECT_EQ(wide.draw(even, 1, 0, 0.5 + 1e-6), 1);
  EXPECT_EQ(wide.draw(even, 1, 0, 0.5 + 1e-8), std::nullopt);
  EXPECT_EQ(wide.draw(even, 0.5F, 0, 0.1), std::nullopt);
}

class NoMultiplesOfThree final : public TokenFilter {
 public:
  bool binds() const override { return true; }
  bool allows(Token token) override { return token % 3 != 0; }
  std::span<const uint64_t> mask() override {
    for (Token token = 0; token < 1024; ++token) {
      mask_[token / 64] |= uint64_t{allows(token)} << token % 64;
    }
    return mask_;
  }
  SettledToken settle(Token drawn) override { return {drawn}; }

 private:
  std::vector<uint64_t> mask_ = std::vector<uint64_t>(16);
};

TEST(Sampler, AConstraintThatLeavesNoTokenIsTheRequestsFault) {
  NoMultiplesOfThree constraint;
  const std::vector<float> only_token_zero = {1};
  EXPECT_THROW(Sampler({}, {}, {}, &constraint).next(only_token_zero), RequestError);
}

TEST(Sampler, TheHighestLogitsGiveTheWholeRowsTokenOrNone) {
  std::mt19937 random(4);
  NoMultiplesOfThree constraint;
  std::array<size_t, 2> decided{};
  for (int trial = 0; trial < 300; ++trial) {
    const std::vector<float> logits = random_logits(random, 700);
    Tokens order(logits.size());
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(),
                     [&](Token a, Token b) { return logits[a] > logits[b]; });
    const Sampling settings = {
        .repetition_penalty = one_of(random, {1.0F, 1.0F, 1.3F, 1.3F, 0.5F}),
        .presence_penalty = one_of(random, {0.0F, 0.0F, 1.5F, 1.5F, -3.0F}),
        .frequency_penalty = one_of(random, {0.0F, 0.4F}),
        .logit_bias = {{order[random() % 90], one_of(random, {0.0F, -1.0F, -100.0F, 7.0F})}},
        .temperature = one_of(random, {0.0F, 0.01F, 0.7F, 2.0F}),
        .top_k = one_of(random, {1U, 4U, 20U}),
        .top_p = one_of(random, {1.0F, 0.8F}),
        .min_p = one_of(random, {0.0F, 0.3F}),
        .seed = random()};
    const Tokens prompt = {order[1], order[70]};
    const Tokens textless = {order[random() % 4]};
    TokenFilter* bound = random() % 2 == 0 ? &constraint : nullptr;
    Sampler whole(settings, prompt, textless, bound);
    Sampler listed(settings, prompt, textless, bound);
    order.resize(1 + random() % 64);
    std::vector<float> highest;
    for (const Token token : order) highest.push_back(logits[token]);
    for (int i = 0; i < 12; ++i) {
      const std::optional<SampledToken> sampled = listed.next_among(order, highest);
      ++decided[sampled ? 1 : 0];
      ASSERT_EQ((sampled ? *sampled : listed.next(logits)).token, whole.next(logits).token)
          << trial;
    }
  }
  EXPECT_THAT(decided, testing::Each(testing::Gt(500)));
  EXPECT_FALSE(Sampler({.temperature = 0}, {}, {}).next_among(Tokens{1, 2, 3}, {{3e38F, 1, 0}}));
  EXPECT_EQ(Sampler({.temperature = 0, .top_logprobs = 0}, {}, {}).deciding_logits(64), 0);
}

TEST(Sampler, FrequenciesFollowTheDistributionOverPositionsAndOverSeeds) {
  const std::vector<float> logits = {1, 0, -1, 2, 0.5F, -30, 1.5F, -2};
  Sampling settings = {.temperature = 0.9F, .top_k = 6};
  const std::vector<double> expected = plain_distribution(settings, logits, {}, {});
  constexpr int kDraws = 20000;
  std::vector<int> by_position(logits.size());
  std::vector<int> by_seed(logits.size());
  Sampler one_reply(settings, {}, {});
  for (int i = 0; i < kDraws; ++i) {
    ++by_position[one_reply.next(logits).token];
    settings.seed = i;
    ++by_seed[Sampler(settings, {}, {}).next(logits).token];
  }
  for (const std::vector<int>& counts : {by_position, by_seed}) {
    EXPECT_EQ(counts[5] + counts[7], 0);
    double chi_square = 0;
    for (const Token id : {0, 1, 2, 3, 4, 6}) {
      chi_square += std::pow(counts[id] - expected[id] * kDraws, 2) / (expected[id] * kDraws);
    }
    EXPECT_LT(chi_square, 20.5);  // five degrees of freedom, p = 0.001
  }
}

TEST(Sampler, AReplyContinuedAsAPromptDrawsTheSameTokens) {
  std::mt19937 random(2);
  const std::vector<float> logits = random_logits(random, 500);
  Tokens text = {7};
  Sampler whole({.seed = 9}, text, {});
  for (int i = 0; i < 20; ++i) {
    const Token resumed = Sampler({.seed = 9}, text, {}).next(logits).token;
    text.push_back(whole.next(logits).token);
    ASSERT_EQ(text.back(), resumed);
  }
}

TEST(Sampler, LogprobsAreTheModelsOwn) {
  const std::vector<float> logits = {std::log(1.0F), std::log(5.0F), 9, std::log(4.0F)};
  const Tokens textless = {2};
  Sampler sampler({.logit_bias = {{0, 10}}, .temperature = 0, .top_logprobs = 2}, {}, textless);
  const SampledToken sampled = sampler.next(logits);
  EXPECT_EQ(sampled.token, 0);
  EXPECT_FLOAT_EQ(sampled.logprob, std::log(0.1F));
  using testing::FieldsAre;
  using testing::FloatEq;
  EXPECT_THAT(sampled.likeliest, testing::ElementsAre(FieldsAre(1, FloatEq(std::log(0.5F))),
                                                      FieldsAre(3, FloatEq(std::log(0.4F)))));
}

TEST(Sampler, UnsoundLogitsAreAnErrorWhereverTheyStand) {
  for (const float bad : {NAN, INFINITY}) {
    for (size_t at = 0; at < 140; ++at) {
      std::vector<float> logits(140);
      logits[at] = bad;
      ASSERT_THROW(Sampler({.temperature = 0}, {}, {}).next(logits), Error) << at;
    }
  }
  EXPECT_THROW(Sampler({}, {}, {}).next(std::vector<float>(9, -INFINITY)), Error);
}

}  // namespace
}  // namespace tokspur
