// Joins a model, its draft and its ledger to the speculator.
#pragma once

#include <mutex>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/reply_loop.h"
#include "engine/served_model.h"
#include "speculation/speculator.h"

namespace tokspur {

struct SpeculationOptions {
  Speculate mode = Speculate::automatic;
  Ledger* host_ledger = nullptr;  // grants lookup's memory; without it there is no lookup
};

struct SpeculationStatus {
  Speculate mode = Speculate::off;
  bool has_lookup = false;
  std::string_view draft;  // its kind, or empty
  uint32_t most_rows = 1;
  AcceptanceStats acceptance;  // of all replies
  double step_seconds = 0;
  // In plain steps.
  std::vector<std::pair<uint32_t, double>> step_costs;  // by rows
  double draft_pass_cost = 0;
};

class Speculation {
 public:
  // `ledger` is the back end's. All must outlive it. Throws Error if the mode asks for a draft and
  // the model has none.
  Speculation(Model& model, PrefixCache& context, const ServedModel& served, const Ledger& ledger,
              const SpeculationOptions& options);

  // The context has read the prompt, and `logits` follow it.
  std::vector<Token> write_reply(const Request& request, Sampler& sampler, OutputStream& sink,
                                 std::span<float> logits);

  // Safe on any thread.
  SpeculationStatus status() const;

 private:
  AcceptanceStats end_reply(std::span<const Token> reply);

  Model& model_;
  PrefixCache& cache_;
  const ServedModel& served_;
  const Ledger& ledger_;
  uint64_t allowance_;  // for the back end's memory that wide rounds take
  uint32_t most_rows_ = 1;
  std::optional<Speculator> speculator_;

  mutable std::mutex mutex_;  // guards what follows
  SpeculationStatus status_;
};

}  // namespace tokspur
