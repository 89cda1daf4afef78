#include "cache/prefix_cache.h"

#include <gmock/gmock.h>

#include <map>
#include <random>

#include "backend/cpu/cpu_backend.h"
#include "base/error.h"
#include "support/gguf_writer.h"
#include "support/passes.h"
#include "support/temporary_folder.h"

namespace tokspur {
namespace {

using Tokens = std::vector<Token>;

bool never() { return false; }

// The messages of a prompt are runs of tokens.
struct Chat {
  Tokens tokens;
  std::vector<Checkpoint> marks;
};

class MapTier final : public BackingStore {
 public:
  std::optional<Sequence> restore(std::span<const Token> tokens, const Sequence& held,
                                  const std::function<bool()>& cancelled) override {
    if (cancelled()) return {};
    std::optional<Sequence> best;
    for (auto [path, sequence] : stored) {
      const size_t shared =
          std::mismatch(path.begin(), path.end(), tokens.begin(), tokens.end()).first -
          path.begin();
      if (shared <= (best ? *best : held).length() || (shared < path.size() && !can_cut)) continue;
      sequence.truncate(shared);
      best = sequence;
    }
    return best;
  }
  bool store(std::span<const Token> tokens, const Sequence& sequence, Need /*need*/,
             const std::function<bool()>& /*interrupted*/) override {
    stored[{tokens.begin(), tokens.end()}] = sequence;
    return true;
  }
  void add_notes(std::string_view /*added*/, const std::function<std::string()>&) override {}
  std::string load_notes() override { return {}; }

  bool can_cut = false;
  std::map<Tokens, Sequence> stored;
};

class PrefixCacheTest : public testing::TestWithParam<const char*> {
 protected:
  Tokens extended(Tokens tokens, size_t count) {
    while (count-- > 0) tokens.push_back(static_cast<Token>(random() % kRandomVocabulary));
    return tokens;
  }

  void add_message(Chat& chat, size_t length) {
    chat.marks.push_back({chat.tokens.size(), CheckpointKind::message});
    chat.tokens = extended(chat.tokens, length);
  }

  std::vector<float> logits_of(PrefixCache& context, uint32_t row) {
    std::vector<float> logits(kRandomVocabulary);
    context.with_room([&] { model.logits(context.latest_pass(), row, logits); });
    return logits;
  }

  // A turn without a reply.
  std::vector<float> logits_after(PrefixCache& context, const Tokens& prompt,
                                  const std::vector<Checkpoint>& marks = {},
                                  Priority priority = Priority::main) {
    reused = context.begin_request(prompt, priority).reused;
    const std::vector<float> logits = logits_of(context, *context.read(prompt, marks, never));
    context.end_request();
    return logits;
  }

  std::vector<float> cold_logits(const Tokens& prompt) {
    const uint64_t ceiling = ledger.ceiling();
    ledger.set_ceiling(UINT64_MAX);
    Sequence sequence;
    ForwardResult result;
    for (std::span rest(prompt); !rest.empty();) {
      const size_t rows = (rest.size() - 1) % 100 + 1;
      result = prefill(model, sequence, rest.first(rows));
      rest = rest.subspan(rows);
    }
    std::vector<float> logits = last_logits(model, result);
    ledger.set_ceiling(ceiling);
    return logits;
  }

  uint64_t bytes_for(size_t tokens, size_t states) const {
    const ModelCosts costs = model.costs();
    return costs.kv_bytes_per_token * (tokens + states * kPageTokens) +
           states * costs.recurrent_state_bytes;
  }

  void leave_room_for(size_t tokens, size_t states) {
    PrefixCache context(model, ledger);
    logits_after(context, extended({}, tokens));  // brings the scratch memory to its full size
    context.clear();
    ledger.set_ceiling(ledger.used() + bytes_for(tokens, states) + 32768);
  }

  // Turns true in the middle of the layers of the pass after `passes`.
  PrefixCache::Interruption after_passes(size_t passes) const {
    const auto left = std::make_shared<size_t>(passes * model.config().layers.size() + 2);
    return [left] { return (*left)-- == 0; };
  }

  // Returns how many tokens before the changed message were read again, at worst.
  size_t run_random_requests(PrefixCache& context, const std::function<void()>& after_turn,
                             Priority least = Priority::side) {
    std::vector<Chat> chats = {{}};
    size_t worst = 0;
    for (int turn = 0; turn < 60; ++turn) {
      Chat chat = chats[chats.size() - 1 - random() % std::min<size_t>(chats.size(), 8)];
      if (!chat.marks.empty() && (random() % 3 == 0 || chat.tokens.size() > 250)) {
        const size_t edited = random() % chat.marks.size();
        chat.tokens.resize(chat.marks[edited].position);
        chat.marks.resize(edited);
      }
      size_t unchanged = chat.tokens.size();
      for (size_t n = 1 + random() % 3; n > 0; --n) add_message(chat, 1 + random() % 50);
      const auto priority = std::max(least, static_cast<Priority>(random() % 3));
      if (random() % 5 == 0) {
        context.prefetch(chat.tokens, chat.marks, after_passes(random() % 2));
        add_message(chat, 2);
      }
      chat.marks.push_back({chat.tokens.size() - 1, CheckpointKind::reply});
      if (random() % 4 == 0) {
        const size_t start = context.begin_request(chat.tokens, priority).reused;
        const size_t passes = random() % 2;
        if (!context.read(chat.tokens, chat.marks, after_passes(passes))) {
          unchanged = std::max(unchanged, start + passes * backend->prefill_rows());
        }
        context.end_request();
      }

      reused = context.begin_request(chat.tokens, priority).reused;
      worst = std::max(worst, unchanged - std::min(unchanged, reused));
      total_reused += reused;
      uint32_t row = *context.read(chat.tokens, chat.marks, never);
      for (const Token token : extended({}, random() % 3 == 0 ? 40 : random() % 3)) {
        if (random() % 8 == 0) context.save(CheckpointKind::calls);
        context.append(token);
        chat.tokens.push_back(token);
        row = 0;
      }
      const std::vector<float> logits = logits_of(context, row);
      context.end_request();
      after_turn();
      EXPECT_EQ(logits, cold_logits(chat.tokens)) << "turn " << turn;
      chats.push_back(chat);
    }
    return worst;
  }

  std::mt19937 random{1};
  size_t reused = 0;
  size_t total_reused = 0;
  TemporaryFolder folder;
  Ledger ledger;
  std::unique_ptr<Backend> backend = make_cpu_backend(ledger, {.threads = 1});
  Model model{*backend,
              ModelFiles(folder.write("m.gguf", random_gguf_model(GetParam(), 64).file()))};
};

TEST_P(PrefixCacheTest, WithRoomRandomTurnsKeepTheAllowanceAndTheColdAnswer) {
  PrefixCache context(model, ledger);
  EXPECT_LE(run_random_requests(context, [] {}), kAllowance);
  EXPECT_EQ(context.usage().evictions, 0);
}

TEST_P(PrefixCacheTest, WithinABudgetRandomTurnsKeepTheColdAnswer) {
  const uint64_t budget = bytes_for(800, 6);
  PrefixCache context(model, ledger, {.budget = budget});
  run_random_requests(context, [&] {
    EXPECT_LE(context.usage().bytes, budget);
    if (random() % 10 == 0) context.evict(bytes_for(300, 2));
  });
  EXPECT_GT(context.usage().evictions, 30);
  EXPECT_GT(total_reused, 2000);
  context.evict();
  EXPECT_EQ(context.usage().bytes, 0);
}

TEST_P(PrefixCacheTest, AtTheLedgersCeilingRandomTurnsKeepTheColdAnswer) {
  leave_room_for(512, 3);
  PrefixCache context(model, ledger, {.budget = UINT64_MAX});
  run_random_requests(context, [] {});
  EXPECT_GT(context.usage().evictions, 30);
  EXPECT_GT(total_reused, 1000);
}

TEST_P(PrefixCacheTest, RetriesOfACancelledPrefillCatchUp) {
  PrefixCache context(model, ledger);
  const size_t chunk = backend->prefill_rows();
  const Tokens prompt = extended({}, 3 * chunk + 5);
  for (size_t attempt = 0; attempt < 3; ++attempt) {
    ASSERT_EQ(context.begin_request(prompt, Priority::main).reused, attempt * chunk);
    ASSERT_EQ(context.read(prompt, {}, after_passes(1)), std::nullopt);
    context.end_request();
  }
  const std::vector<float> logits = logits_after(context, prompt);
  EXPECT_EQ(reused, 3 * chunk);
  EXPECT_EQ(logits, cold_logits(prompt));
}

TEST_P(PrefixCacheTest, StatesAroundAChunksEdgeAreResumedExactly) {
  const size_t chunk = backend->prefill_rows();
  const Tokens prompt = extended({}, chunk + 10);
  PrefixCache context(model, ledger);
  logits_after(context, prompt,
               {{chunk + 1, CheckpointKind::reply},
                {chunk, CheckpointKind::reply},
                {chunk - 1, CheckpointKind::reply}});
  for (const size_t boundary : {chunk - 1, chunk, chunk + 1}) {
    Tokens edited = prompt;
    edited[boundary] = (edited[boundary] + 1) % static_cast<Token>(kRandomVocabulary);
    const std::vector<float> logits = logits_after(context, edited);
    EXPECT_EQ(reused, boundary);
    EXPECT_EQ(logits, cold_logits(edited));
    logits_after(context, extended({}, 50));  // another conversation comes between
  }
}

TEST_P(PrefixCacheTest, AShortAppendIsOnePassHoweverManyMessagesItHas) {
  PrefixCache context(model, ledger);
  Chat chat;
  add_message(chat, 100);
  logits_after(context, chat.tokens);
  for (int i = 0; i < 20; ++i) add_message(chat, 6);
  size_t layers = 0;
  context.begin_request(chat.tokens, Priority::main);
  context.read(chat.tokens, chat.marks, [&] { return ++layers == 0; });
  EXPECT_EQ(layers, model.config().layers.size());
  EXPECT_LE(context.usage().sequences, 4);
}

TEST_P(PrefixCacheTest, BranchesShareTheirPages) {
  PrefixCache context(model, ledger);
  const Tokens trunk = extended({}, size_t{8} * kPageTokens);
  logits_after(context, trunk);
  const uint64_t page_bytes = ledger.used(Use::kv_pages) / 8;
  for (int branch = 0; branch < 5; ++branch) logits_after(context, extended(trunk, 10));
  EXPECT_EQ(ledger.used(Use::kv_pages), (8 + 5) * page_bytes);
}

TEST_P(PrefixCacheTest, AtTheCeilingASubAgentGivesUpItsOwnStatesFirst) {
  leave_room_for(800, 4);
  PrefixCache context(model, ledger, {.budget = UINT64_MAX});
  const Tokens main = extended({}, 300);
  logits_after(context, main);
  for (int agent = 0; agent < 3; ++agent) {
    Chat chat;
    for (int i = 0; i < 10; ++i) add_message(chat, 40);
    logits_after(context, chat.tokens, chat.marks, Priority::sub_agent);
  }
  logits_after(context, extended(main, 1));
  EXPECT_EQ(reused, main.size());
}

TEST_P(PrefixCacheTest, ReadingAheadStopsWithinALayerAndKeepsItsProgress) {
  PrefixCache context(model, ledger);
  const Tokens form = extended({}, size_t{3} * backend->prefill_rows());
  EXPECT_FALSE(context.prefetch(form, {}, after_passes(1)));
  EXPECT_EQ(context.usage().tokens, backend->prefill_rows());
  EXPECT_TRUE(context.prefetch(form, {}, never));
  const Tokens prompt = extended(form, 5);
  const std::vector<float> logits = logits_after(context, prompt);
  EXPECT_EQ(reused, form.size());
  EXPECT_EQ(logits, cold_logits(prompt));
}

TEST_P(PrefixCacheTest, ReadingAheadNeverDisplacesTheConversationItself) {
  leave_room_for(400, 3);
  PrefixCache context(model, ledger);
  const Tokens main = extended({}, 300);
  logits_after(context, main);
  EXPECT_TRUE(context.prefetch(extended({}, 3000), {}, never));
  logits_after(context, extended(main, 1));
  EXPECT_EQ(reused, main.size());
}

TEST_P(PrefixCacheTest, AnotherContextResumesFromTheLowerTier) {
  MapTier tier;
  const Tokens first = extended({}, 200);
  PrefixCache before(model, ledger, {.lower = &tier});
  logits_after(before, first);
  before.write_back([] { return true; });
  EXPECT_TRUE(tier.stored.empty());
  before.write_back(never);

  PrefixCache after(model, ledger, {.lower = &tier});
  const Tokens second = extended(first, 10);
  EXPECT_EQ(after.begin_request(second, Priority::main, [] { return true; }).reused, 0);
  after.end_request();
  const std::vector<float> logits = logits_after(after, second);
  EXPECT_EQ(reused, first.size());
  EXPECT_EQ(logits, cold_logits(second));
}

TEST_P(PrefixCacheTest, TheCurrentConversationCanBeOfferedAlone) {
  MapTier tier;
  PrefixCache context(model, ledger, {.lower = &tier});
  const Tokens current = extended({2}, 100);
  logits_after(context, extended({1}, 100));
  logits_after(context, current);
  context.write_back(never, Need::current);
  EXPECT_THAT(tier.stored, testing::ElementsAre(testing::Key(current)));
}

TEST_P(PrefixCacheTest, RandomTurnsKeepTheAllowanceWithOnlyTheLowerTierToGoBy) {
  MapTier tier;
  tier.can_cut = !model.config().is_recurrent();
  PrefixCache context(model, ledger, {.lower = &tier});
  const size_t worst = run_random_requests(
      context,
      [&] {
        context.write_back(never);
        context.clear();
      },
      Priority::sub_agent);
  EXPECT_LE(worst, kAllowance);
}

TEST_P(PrefixCacheTest, SequencesCanBeShedInTheMiddleOfWork) {
  MapTier tier;
  PrefixCache context(model, ledger, {.lower = &tier});
  const auto evict = [&] {
    context.evict();
    return false;
  };
  const Tokens first = extended({}, 100);
  logits_after(context, first);
  const Tokens second = extended(first, 200);
  context.begin_request(second, Priority::main);
  const std::vector<Checkpoint> marks = {{150, CheckpointKind::message}};
  const std::vector<float> logits = logits_of(context, *context.read(second, marks, evict));
  context.end_request();
  EXPECT_EQ(logits, cold_logits(second));
  context.write_back(evict);
  EXPECT_TRUE(tier.stored.empty());
}

TEST_P(PrefixCacheTest, APromptThatCannotFitFailsAlone) {
  leave_room_for(256, 2);
  PrefixCache context(model, ledger);
  EXPECT_THROW(logits_after(context, extended({}, 2000)), MemoryError);
  context.end_request();
  const Tokens prompt = extended({}, 200);
  const std::vector<float> logits = logits_after(context, prompt);
  EXPECT_EQ(logits, cold_logits(prompt));
}

INSTANTIATE_TEST_SUITE_P(Families, PrefixCacheTest, testing::Values("qwen35", "qwen3"));

}  // namespace
}  // namespace tokspur
