#include "context/context.h"

#include <gmock/gmock.h>

#include <random>

#include "backend/cpu/cpu_backend.h"
#include "base/error.h"
#include "support/gguf_writer.h"
#include "support/temporary_folder.h"

namespace tokspur {
namespace {

using Tokens = std::vector<Token>;

class ContextTest : public testing::TestWithParam<const char*> {
 protected:
  Tokens extended(Tokens tokens, size_t count) {
    while (count-- > 0) tokens.push_back(static_cast<Token>(random() % kRandomVocabulary));
    return tokens;
  }

  std::vector<float> logits_after(Context& context, const Tokens& prompt,
                                  std::vector<size_t> boundaries = {}) {
    reused = context.resume(prompt);
    const uint32_t row = *context.read(prompt, std::move(boundaries), [] { return false; });
    std::vector<float> logits(kRandomVocabulary);
    context.with_room([&] { model.logits(row, logits); });
    return logits;
  }

  std::vector<float> cold_logits(const Tokens& prompt) {
    const uint64_t ceiling = ledger.ceiling();
    ledger.set_ceiling(UINT64_MAX);
    Sequence sequence;
    model.prefill(sequence, prompt);
    std::vector<float> logits(kRandomVocabulary);
    model.logits(prompt.size() - 1, logits);
    ledger.set_ceiling(ceiling);
    return logits;
  }

  // Leaves room for one sequence of `tokens`, with the copies that a pass makes.
  void leave_room_for(size_t tokens) {
    cold_logits(extended({}, tokens));  // brings the scratch memory to its full size
    const ModelCosts costs = model.costs();
    ledger.set_ceiling(ledger.used() + costs.kv_bytes_per_token * (tokens + kPageTokens) +
                       2 * costs.recurrent_state_bytes + 32768);
  }

  std::mt19937 random{1};
  size_t reused = 0;
  TemporaryFolder folder;
  Ledger ledger;
  std::unique_ptr<Backend> backend = make_cpu_backend(ledger, {.threads = 1});
  Model model{*backend,
              ModelFiles(folder.write("m.gguf", random_gguf_model(GetParam(), 64).file()))};
};

TEST_P(ContextTest, RetriesOfACancelledPrefillCatchUp) {
  Context context(model);
  const size_t chunk = backend->prefill_rows();
  const Tokens prompt = extended({}, 3 * chunk + 5);
  for (size_t attempt = 0; attempt < 3; ++attempt) {
    ASSERT_EQ(context.resume(prompt), attempt * chunk);
    // The client leaves in the middle of the second chunk's layers.
    size_t patience = model.config().mixers.size() + 2;
    ASSERT_EQ(context.read(prompt, {}, [&] { return patience-- == 0; }), std::nullopt);
  }
  const std::vector<float> logits = logits_after(context, prompt);
  EXPECT_EQ(reused, 3 * chunk);
  EXPECT_EQ(logits, cold_logits(prompt));
}

TEST_P(ContextTest, BoundariesAroundAChunksEdgeAreResumedExactly) {
  const size_t chunk = backend->prefill_rows();
  const Tokens prompt = extended({}, chunk + 10);
  Context context(model);
  logits_after(context, prompt, {chunk + 1, 0, chunk, chunk - 1, chunk});
  for (const size_t boundary : {chunk - 1, chunk, chunk + 1}) {
    Tokens edited = prompt;
    edited[boundary] = (edited[boundary] + 1) % static_cast<Token>(kRandomVocabulary);
    const std::vector<float> logits = logits_after(context, edited);
    EXPECT_EQ(reused, boundary);
    EXPECT_EQ(logits, cold_logits(edited));
  }
}

TEST_P(ContextTest, SavedSequencesGiveWayAndTheAnswerStays) {
  leave_room_for(256);
  Context context(model);
  Tokens prompt;
  size_t total_reused = 0;
  for (int turn = 0; turn < 25; ++turn) {
    if (random() % 2 == 0 || prompt.size() > 180) prompt.resize(random() % (prompt.size() / 2 + 1));
    prompt = extended(prompt, 1 + random() % 70);
    const std::vector<float> logits =
        logits_after(context, prompt, {prompt.size() / 3, prompt.size() / 2});
    ASSERT_EQ(logits, cold_logits(prompt)) << turn;
    total_reused += reused;
    prompt = extended(prompt, 1);
    context.append(prompt.back());
  }
  EXPECT_GT(total_reused, 500);
}

TEST_P(ContextTest, APromptThatCannotFitFailsAlone) {
  leave_room_for(256);
  Context context(model);
  EXPECT_THROW(logits_after(context, extended({}, 2000)), MemoryError);
  const Tokens prompt = extended({}, 200);
  const std::vector<float> logits = logits_after(context, prompt);
  EXPECT_EQ(logits, cold_logits(prompt));
}

INSTANTIATE_TEST_SUITE_P(Families, ContextTest, testing::Values("qwen35", "qwen3"));

}  // namespace
}  // namespace tokspur
