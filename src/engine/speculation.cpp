#include "engine/speculation.h"

#include <algorithm>

#include "base/error.h"

namespace tokspur {
namespace {

constexpr uint64_t kShareOfRoom = 16;

// Its logits, and each recurrent layer's input, which awaits the commit.
uint64_t verified_row_bytes(const ModelConfig& config) {
  return sizeof(float) * (config.vocabulary + config.recurrent_input_values());
}

}  // namespace

Speculation::Speculation(Model& model, PrefixCache& context, const ServedModel& served,
                         const Ledger& ledger, const SpeculationOptions& options)
    : model_(model),
      cache_(context),
      served_(served),
      ledger_(ledger),
      allowance_((ledger.ceiling() - std::min(ledger.ceiling(), ledger.used())) / kShareOfRoom),
      status_{.mode = options.mode} {
  if (options.mode == Speculate::off) return;
  SpeculatorSources sources;
  if (options.mode != Speculate::draft) sources.lookup_ledger = options.host_ledger;
  if (options.mode != Speculate::lookup) {
    sources.limits = {model.draft().most_tokens, model.draft().at_once};
    sources.draft = [&context](Token next, uint32_t count) { return context.propose(next, count); };
    status_.draft = model.draft().kind;
  }
  if (options.mode == Speculate::draft && sources.limits.most_tokens == 0) {
    throw Error("--speculate draft: the model has no MTP head, and no --draft is given");
  }
  most_rows_ =
      std::clamp<uint64_t>(allowance_ / verified_row_bytes(model.config()), 2, kMaxDecodeRows);
  status_.most_rows = most_rows_;
  status_.has_lookup = sources.lookup_ledger != nullptr;
  speculator_.emplace(served.tokenizer, std::move(sources));
}

std::vector<Token> Speculation::write_reply(const Request& request, Sampler& sampler,
                                            OutputStream& sink, std::span<float> logits) {
  const ReplySyntax syntax = request.syntax.value_or(ReplySyntax());
  const size_t limit = request.reply_limit(served_.context);
  ReplyLoop loop(model_, cache_, sampler, sink, speculator_ ? &*speculator_ : nullptr,
                 {limit, most_rows_, syntax.call_open});
  if (!speculator_) return loop.run(logits);

  std::vector<Token> stops = served_.end_tokens;
  if (syntax.call_open) stops.push_back(*syntax.call_open);
  speculator_->begin_reply({request.prompt, limit, syntax.format, request.tools}, std::move(stops));
  try {
    std::vector<Token> reply = loop.run(logits);
    sink.speculated(end_reply(reply));
    return reply;
  } catch (...) {
    end_reply({});
    throw;
  }
}

AcceptanceStats Speculation::end_reply(std::span<const Token> reply) {
  const AcceptanceStats acceptance = speculator_->end_reply(reply);
  // Scratch memory is kept for the next reply, unless a prompt or the cache may need it first.
  const PrefixCacheUsage usage = cache_.usage();
  if (ledger_.used() - usage.bytes + usage.budget + allowance_ > ledger_.ceiling()) {
    model_.release_verification();
  }

  const StepCosts& costs = speculator_->costs();
  const std::lock_guard lock(mutex_);
  status_.acceptance = speculator_->totals();
  status_.step_seconds = costs.step_seconds();
  status_.draft_pass_cost = costs.draft_pass();
  status_.step_costs.clear();
  for (size_t index = 1; index < kStepWidths.size(); ++index) {
    if (const std::optional<double> cost = costs.measured(index)) {
      status_.step_costs.emplace_back(kStepWidths[index], *cost);
    }
  }
  return acceptance;
}

SpeculationStatus Speculation::status() const {
  const std::lock_guard lock(mutex_);
  return status_;
}

}  // namespace tokspur
