#include "cli/speed_trials.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <random>
#include <utility>

#include "base/error.h"
#include "base/format.h"
#include "base/log.h"
#include "base/numbers.h"

namespace tokspur {
namespace {

std::vector<Trial> planned_trials(uint32_t context, const BenchOptions& options) {
  std::vector<uint32_t> depths = options.depths;
  std::sort(depths.begin(), depths.end());
  std::vector<Trial> trials;
  const auto plan = [&](TrialKind kind, const std::vector<uint32_t>& sizes, uint32_t depth) {
    for (const uint32_t tokens : sizes) {
      if (uint64_t{depth} + tokens > context) {
        throw RequestError("--depth", formatted("{} tokens at depth {} pass the context of {}",
                                                tokens, depth, context));
      }
      if (tokens > 0) trials.push_back({kind, tokens, depth});
    }
  };
  for (const uint32_t depth : depths) {
    plan(TrialKind::prefill, options.prefill, depth);
    plan(TrialKind::decode, options.decode, depth);
    plan(TrialKind::verify, options.verify, depth);
    plan(TrialKind::propose, options.propose, depth);
  }
  return trials;
}

// A pass reads the weights and the keys and values before it, and reads and writes the state.
void count_work(const Model& model, Trial& trial) {
  if (trial.kind == TrialKind::propose) return;
  const ModelCosts costs = model.costs();
  const uint64_t tokens = trial.tokens;
  const uint64_t mean_position = std::min<uint64_t>(trial.depth + tokens / 2, costs.most_attended);
  uint64_t passes = trial.kind == TrialKind::decode ? tokens : 1;
  if (trial.kind == TrialKind::prefill) passes = divide_up(tokens, model.backend().prefill_rows());
  const uint64_t logit_rows = trial.kind == TrialKind::prefill ? 1 : tokens;
  trial.bytes = static_cast<double>(passes * (costs.weight_bytes + 2 * costs.recurrent_state_bytes +
                                              costs.kv_bytes_per_token * mean_position));
  trial.operations =
      static_cast<double>(tokens * (costs.layer_flops + costs.attention_flops * mean_position) +
                          logit_rows * costs.head_flops);
}

// Each kind of work ends as a request's does: with each row's highest logits in the host's memory.
class TrialRunner {
 public:
  explicit TrialRunner(Model& model) : model_(model) {}

  void run(TrialKind kind, uint32_t count, Sequence& sequence) {
    std::vector<Token> tokens(count);
    for (Token& token : tokens) token = static_cast<Token>(random_() % model_.config().vocabulary);
    if (kind == TrialKind::prefill) {
      const uint32_t chunk = model_.backend().prefill_rows();
      ForwardResult result;
      for (uint32_t at = 0; at < count; at += chunk) {
        model_.expect(tokens, std::min(at + chunk, count));
        result = model_.forward(
            {Phase::prefill,
             {{&sequence, std::span(tokens).subspan(at, std::min(chunk, count - at))}}});
      }
      fetch_logits(result, (count - 1) % chunk, 1);
    } else if (kind == TrialKind::decode) {
      for (const Token& token : tokens) {
        fetch_logits(model_.forward({Phase::decode, {{&sequence, {&token, 1}}}}), 0, 1);
      }
    } else if (kind == TrialKind::propose) {
      if (model_.propose(sequence, 0, count).size() < count)
        throw RequestError("--propose",
                           formatted("the MTP head drafts fewer than {} tokens", count));
    } else {
      ForwardResult result =
          model_.forward({Phase::decode, {{&sequence, tokens, StateUpdate::keep}}});
      fetch_logits(result, 0, count);
      model_.commit(result, 0, count);
    }
    model_.backend().finish();
  }

  // Speculation comes in the middle of a reply, when the sequence has a state of its own.
  Sequence branch(Sequence sequence, TrialKind kind) {
    if (is_speculation(kind)) run(TrialKind::decode, 1, sequence);
    return sequence;
  }

  // Lengthens `sequence` to `depth` tokens. No kernel's speed depends on what the pages hold.
  void deepen(Sequence& sequence, uint32_t depth, bool by_copying) {
    const uint32_t read = by_copying ? std::min(depth, kPageTokens) : depth;
    if (read > sequence.length()) run(TrialKind::prefill, read - sequence.length(), sequence);
    if (depth == sequence.length()) return;
    Sequence longer = model_.blank_sequence(sequence, depth);
    for (size_t page = sequence.length() / kPageTokens; page * kPageTokens < depth; ++page) {
      model_.backend().copy(longer.page(page), sequence.page(0));
    }
    const std::vector<Slice> state = sequence.state_parts();
    const std::vector<Slice> copies = longer.state_parts();  // a window has grown to more pages
    for (size_t i = 0; i < copies.size(); ++i) {
      model_.backend().copy(copies[i], state[std::min(i, state.size() - 1)]);
    }
    model_.backend().finish();
    sequence = std::move(longer);
  }

 private:
  void fetch_logits(const ForwardResult& result, uint32_t first_row, uint32_t rows) {
    constexpr uint32_t kListed = 23;  // what the sampler asks for with a top_k of 20
    model_.highest(model_.logit_rows(result, first_row, rows),
                   std::min(kListed, model_.config().vocabulary));
  }

  Model& model_;
  std::mt19937 random_;
};

}  // namespace

const char* Trial::name() const {
  return std::array{"prefill", "decode", "verify", "propose"}[static_cast<size_t>(kind)];
}

double Trial::median_seconds() const {
  return (seconds[seconds.size() / 2] + seconds[(seconds.size() - 1) / 2]) / 2;
}

std::vector<Trial> run_trials(Model& model, uint32_t context, const BenchOptions& options,
                              Device* profiled) {
  std::vector<Trial> trials = planned_trials(context, options);
  TrialRunner runner(model);
  Sequence start;
  for (Trial& trial : trials) {
    log_line(
        formatted("timing {} of {} tokens at depth {}", trial.name(), trial.tokens, trial.depth));
    runner.deepen(start, trial.depth, options.quick_depth);
    count_work(model, trial);
    for (uint32_t repeat = 0; repeat <= options.repeats; ++repeat) {
      // The first run is not counted. One pass is enough to size the scratch memory.
      const uint32_t one_pass =
          trial.kind == TrialKind::decode ? 1 : model.backend().prefill_rows();
      const bool warm_up = repeat == 0;
      const uint32_t tokens =
          warm_up && !is_speculation(trial.kind) ? std::min(trial.tokens, one_pass) : trial.tokens;
      Sequence sequence = runner.branch(start, trial.kind);
      const auto began = std::chrono::steady_clock::now();
      runner.run(trial.kind, tokens, sequence);
      const std::chrono::duration<double> took = std::chrono::steady_clock::now() - began;
      if (!warm_up) trial.seconds.push_back(took.count());
    }
    std::sort(trial.seconds.begin(), trial.seconds.end());
    if (profiled == nullptr) continue;
    Sequence sequence = runner.branch(start, trial.kind);
    trial.kernels =
        kernel_times(profiled->profile([&] { runner.run(trial.kind, trial.tokens, sequence); }));
  }
  return trials;
}

}  // namespace tokspur
