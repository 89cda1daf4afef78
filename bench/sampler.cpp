// The time to sample one token from a whole row of 248,320 logits, in each mode.
//
//     build/sampler_bench
//
// Flat logits are those of random weights. Peaked ones have a few likely tokens above a long tail,
// as a trained model's do.
#include "sampling/sampler.h"

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <random>

#include "base/format.h"

namespace tokspur {
namespace {

constexpr size_t kVocabulary = 248320;
constexpr size_t kRows = 100;  // each starts further on in the same noise
constexpr size_t kRowShift = 997;

// The mean over the rows, in the fastest of three runs.
double microseconds(const Sampling& sampling, std::span<const float> noise) {
  double fastest = 1e9;
  for (int run = 0; run < 3; ++run) {
    Sampler sampler(sampling, {}, {});
    const auto start = std::chrono::steady_clock::now();
    for (size_t row = 0; row < kRows; ++row)
      sampler.next(noise.subspan(row * kRowShift, kVocabulary));
    const std::chrono::duration<double, std::micro> took = std::chrono::steady_clock::now() - start;
    fastest = std::min(fastest, took.count() / kRows);
  }
  return fastest;
}

void run_bench() {
  std::mt19937 random(1);
  std::vector<float> flat(kVocabulary + kRows * kRowShift);
  for (float& logit : flat) logit = std::normal_distribution<float>()(random);
  std::vector<float> peaked = flat;
  for (float& logit : peaked) logit = 2 * logit + (random() % 10000 == 0 ? 16.0F : 0.0F);
  const std::pair<const char*, Sampling> modes[] = {
      {"Greedy", {.temperature = 0}},
      {"top_k 20, top_p 0.95", {.top_k = 20, .top_p = 0.95F}},
      {"Temperature alone", {}},
      {"top_p 0.9", {.top_p = 0.9F}},
      {"min_p 0.05", {.min_p = 0.05F}},
      {"Greedy, with log-probabilities", {.temperature = 0, .top_logprobs = 5}}};
  std::puts("| Mode | Peaked, us | Flat, us |");
  for (const auto& [name, sampling] : modes) {
    std::puts(formatted("| {} | {:.0f} | {:.0f} |", name, microseconds(sampling, peaked),
                        microseconds(sampling, flat))
                  .c_str());
  }
}

}  // namespace
}  // namespace tokspur

int main() { tokspur::run_bench(); }
