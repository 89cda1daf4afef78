#include "engine/reply_loop.h"

#include <gmock/gmock.h>

#include "backend/cpu/cpu_backend.h"
#include "support/gguf_writer.h"
#include "support/temporary_folder.h"

namespace tokspur {
namespace {

using Tokens = std::vector<Token>;

// Knows the reply, and proposes it with one token of each round wrong, if `wrong_at` names one.
class Oracle final : public Proposer {
 public:
  Oracle(Tokens truth, size_t width, std::function<size_t(size_t round)> wrong_at)
      : truth_(std::move(truth)), width_(width), wrong_at_(std::move(wrong_at)) {
    truth_.resize(truth_.size() + width, 1);  // it goes on after the end
  }

  Proposal propose(std::span<const Token> reply, size_t most) override {
    const Token* next = &truth_[reply.size()];
    tokens_.assign(next, next + std::min(most, width_));
    if (const size_t wrong = wrong_at_(rounds); wrong < tokens_.size()) {
      tokens_[wrong] = (tokens_[wrong] + 1) % static_cast<Token>(kRandomVocabulary);
    }
    constexpr uint32_t kParts[] = {kMaxDecodeRows, 1, 5};
    return {tokens_, kParts[rounds % 3]};
  }
  void settle(std::span<const Token> /*sampled*/) override { ++rounds; }
  void disable() override { stood_down = true; }

  size_t rounds = 0;
  bool stood_down = false;

 private:
  Tokens truth_;
  size_t width_;
  std::function<size_t(size_t)> wrong_at_;
  Tokens tokens_;
};

size_t nowhere(size_t /*round*/) { return SIZE_MAX; }

// All that a turn gives and leaves behind.
struct Turn final : OutputStream {
  void reused(size_t /*tokens*/) override {}
  void missed(const Miss& /*miss*/) override {}
  bool cancelled() const override { return false; }
  bool take(SampledToken token) override {
    reply.push_back(token.token);
    logprobs.push_back(token.logprob);
    for (const TokenLogprob& likely : token.likeliest) logprobs.push_back(likely.logprob);
    return reply.size() < length;
  }

  size_t length = 0;  // at which it ends, as for an end token or a stop string
  Tokens reply;
  std::vector<float> logprobs;
  std::vector<size_t> saved_at;
  std::vector<std::vector<float>> logits_from_saved;
};

class ReplyLoopTest : public testing::TestWithParam<const char*> {
 protected:
  Turn run(Proposer* proposer, const std::function<void()>& before_reply = [] {}) {
    PrefixCache context(model, ledger);
    std::vector<float> logits(kRandomVocabulary);
    const auto read = [&](std::span<const Token> tokens) {
      const size_t reused = context.begin_request(tokens, Priority::main).reused;
      const Checkpoint mark = {tokens.size() - 1, CheckpointKind::reply};
      model.logits(context.latest_pass(), *context.read(tokens, {&mark, 1}, [] { return false; }),
                   logits);
      return reused;
    };
    read(prompt);
    before_reply();
    Turn turn;
    turn.length = length;
    Sampler sampler(sampling, prompt, {});
    EXPECT_EQ(ReplyLoop(model, context, sampler, turn, proposer, bounds).run(logits), turn.reply);
    context.end_request();
    ledger.set_ceiling(UINT64_MAX);

    // From the end, each state that is held is found, and shown by the logits that it leads to.
    Tokens all = prompt;
    all.insert(all.end(), turn.reply.begin(), turn.reply.end());
    for (size_t end = all.size(); end > prompt.size() && turn.saved_at.size() < 4;) {
      end = read(std::span(all).first(end));
      context.end_request();
      turn.saved_at.push_back(end);
      turn.logits_from_saved.push_back(logits);
    }
    return turn;
  }

  // Returns the rounds.
  size_t expect_as_plain(const Turn& plain, size_t width,
                         const std::function<size_t(size_t)>& wrong_at) {
    Oracle oracle(plain.reply, width, wrong_at);
    const Turn turn = run(&oracle);
    EXPECT_EQ(turn.reply, plain.reply);
    EXPECT_EQ(turn.logprobs, plain.logprobs);
    EXPECT_EQ(turn.saved_at, plain.saved_at);
    EXPECT_TRUE(turn.logits_from_saved == plain.logits_from_saved);
    return oracle.rounds;
  }

  const Tokens prompt = {3, 1, 4, 1, 5, 9, 2, 6};
  Sampling sampling = {.temperature = 0, .top_logprobs = 2};
  size_t length = 200;
  ReplyBounds bounds = {.tokens = 4096};
  TemporaryFolder folder;
  Ledger ledger;
  std::unique_ptr<Backend> backend = make_cpu_backend(ledger, {.threads = 1});
  Model model{*backend,
              ModelFiles(folder.write("m.gguf", random_gguf_model(GetParam(), 32).file()))};
};

TEST_P(ReplyLoopTest, GreedyRepliesAreThePlainOneWhereverGuessesGoWrong) {
  const Turn plain = run(nullptr);
  EXPECT_EQ(expect_as_plain(plain, 63, nowhere), 4);
  EXPECT_EQ(expect_as_plain(plain, 3, [](size_t) { return 0; }), 199);
  for (size_t wrong = 1; wrong < 7; ++wrong) {
    EXPECT_EQ(expect_as_plain(plain, 7, [=](size_t) { return wrong; }),
              (199 + wrong) / (wrong + 1));
  }
  for (const size_t first : {7, 30, 60}) {
    expect_as_plain(plain, 63, [=](size_t round) { return first + round; });
  }
}

TEST_P(ReplyLoopTest, SoAreSampledRepliesWithPenalties) {
  sampling = {.repetition_penalty = 1.2F,
              .presence_penalty = 0.3F,
              .frequency_penalty = 0.1F,
              .logit_bias = {{7, 2}},
              .top_p = 0.9F,
              .seed = 5};
  length = 70;
  for (const uint32_t top_k : {0, 20}) {
    for (const float temperature : {0.0F, 0.7F, 1.5F}) {
      sampling.top_k = top_k;
      sampling.temperature = temperature;
      sampling.top_logprobs = top_k == 0 ? std::optional(3U) : std::nullopt;
      expect_as_plain(run(nullptr), 11, [](size_t round) { return round * 7 % 13; });
    }
  }
}

// Asking for log-probabilities makes the sampler read whole rows.
TEST_P(ReplyLoopTest, TheHighestLogitsOfEachRowGiveTheReplyThatWholeRowsDo) {
  length = 70;
  for (const Sampling& listing : {Sampling{.temperature = 0}, Sampling{.top_k = 20},
                                  Sampling{.presence_penalty = 2, .top_k = 2}}) {
    sampling = listing;
    sampling.top_logprobs = 0;
    const Turn whole = run(nullptr);
    sampling = listing;
    EXPECT_EQ(run(nullptr).reply, whole.reply);
    Oracle oracle(whole.reply, 11, [](size_t round) { return round * 7 % 13; });
    EXPECT_EQ(run(&oracle).reply, whole.reply);
  }
}

TEST_P(ReplyLoopTest, NothingAfterAnEndInsideARoundIsKept) {
  for (length = 1; length < 12; ++length) {
    const Turn plain = run(nullptr);
    expect_as_plain(plain, 7, nowhere);
    EXPECT_EQ(plain.saved_at.front(), prompt.size() + length - 1);
  }
}

TEST_P(ReplyLoopTest, StatesAreSavedBeforeCallsAndAtIntervalsAsInPlainDecoding) {
  sampling = {.temperature = 2, .seed = 1};
  bounds.call_open = run(nullptr).reply[70];
  const Turn calling = run(nullptr);
  EXPECT_GE(calling.saved_at.size(), 3);
  expect_as_plain(calling, 63, nowhere);

  bounds.call_open.reset();
  length = 1100;
  const Turn lengthy = run(nullptr);
  EXPECT_GE(lengthy.saved_at.size(), 3);
  expect_as_plain(lengthy, 50, nowhere);
}

TEST_P(ReplyLoopTest, NoRoundGoesBeyondTheBounds) {
  bounds = {.tokens = length = 41, .rows = 8};
  EXPECT_EQ(expect_as_plain(run(nullptr), 63, nowhere), 5);
}

TEST_P(ReplyLoopTest, WithoutMemoryForARoundTheReplyGoesOnPlainly) {
  length = 40;
  const Turn plain = run(nullptr);
  Oracle oracle(plain.reply, 63, nowhere);
  const Turn turn = run(&oracle, [&] { ledger.set_ceiling(ledger.used()); });
  EXPECT_TRUE(oracle.stood_down);
  EXPECT_EQ(turn.logprobs, plain.logprobs);
}

INSTANTIATE_TEST_SUITE_P(Models, ReplyLoopTest, testing::Values("qwen35", "llama"));

}  // namespace
}  // namespace tokspur
