#include "backend/check/self_check.h"

#include <algorithm>
#include <cstring>
#include <functional>

#include "backend/check/batch_checks.h"
#include "backend/check/draft_checks.h"
#include "backend/check/moe_checks.h"
#include "backend/check/operator_checks.h"
#include "backend/reference/reference_backend.h"
#include "base/error.h"
#include "base/format.h"

namespace tokspur {
namespace {

constexpr uint32_t kCheckedRows = 19;

void require_prefix(const std::vector<float>& some, const std::vector<float>& all,
                    std::string_view route) {
  if (std::memcmp(some.data(), all.data(), some.size() * sizeof(float)) == 0) return;
  throw WrongAnswer(formatted("other bytes {}", route));
}

void require_close(CheckResult& result, const Deviation& deviation) {
  result.largest_error = std::max(result.largest_error, deviation.share);
  if (deviation.share <= result.tolerance) return;
  throw WrongAnswer(formatted("an error of {:.3g} in row {}, column {}", deviation.share,
                              deviation.row, deviation.column));
}

// Stops at the first case that is wrong.
template <class Case>
CheckResult check_each(CheckResult result, const std::vector<Case>& cases,
                       const std::function<std::string(const Case&)>& name,
                       const std::function<void(const Case&, CheckResult&)>& check) {
  for (const Case& next : cases) {
    try {
      check(next, result);
    } catch (const WrongAnswer& error) {
      result.failure = formatted("{} ({})", error.what(), name(next));
      break;
    }
  }
  return result;
}

CheckResult check_trials(CheckResult result, const std::vector<CheckCase>& cases,
                         const std::function<void(const CheckCase&, CheckResult&)>& check) {
  return check_each<CheckCase>(std::move(result), cases, &CheckCase::name, check);
}

CheckResult check_kinds(CheckResult result,
                        const std::function<void(const TensorKind&, CheckResult&)>& check) {
  return check_each<TensorKind>(std::move(result), all_tensor_kinds(), &TensorKind::name, check);
}

CheckResult check_embedding(Backend& backend) {
  return check_kinds({"embedding", 0, kEmbedTolerance},
                     [&](const TensorKind& kind, CheckResult& result) {
                       require_close(result, embedding_deviation(backend, kind, 512));
                     });
}

CheckResult check_commit(Backend& backend) {
  return check_trials({"commit of accepted rows"}, delta_net_cases(SuiteSize::small),
                      [&](const CheckCase& next, CheckResult&) {
                        const std::unique_ptr<OperatorCheck> trial = next.make(backend, 5);
                        const Outcome stepped = trial->run(Phase::decode, {1}, 3);
                        require_prefix(static_cast<DeltaNetCheck&>(*trial).verify(1, 4, 2).state,
                                       stepped.state, "than stepping leaves");
                      });
}

CheckResult check_batches(Backend& backend) {
  return check_each<uint64_t>(
      {"batches of sequences"}, {1},
      [](const uint64_t& seed) { return formatted("seed {}", seed); },
      [&](const uint64_t& seed, CheckResult&) { check_batch(backend, seed, SuiteSize::small); });
}

// The cases differ in tolerance, so errors are given as a share of it.
CheckResult check_drafting(Backend& backend, const Tolerances& tolerances) {
  return check_each<DraftCase>(
      {"drafting", 0, 1}, draft_cases(tolerances),
      [](const DraftCase& next) { return next.trial.name; },
      [&](const DraftCase& next, CheckResult& result) {
        Deviation deviation = draft_deviation(backend, next);
        deviation.share /= next.tolerance;
        require_close(result, deviation);
      });
}

// Matmuls choose their kernel by the token count. The long rows take a decode kernel round its
// loop twice, and a second block of tokens takes the other prefill kernel.
CheckResult check_row_counts(Backend& backend) {
  return check_kinds({"products at any row count"}, [&](const TensorKind& kind, CheckResult&) {
    const auto compare = [&](Phase phase, uint32_t rows, uint32_t columns, uint32_t most) {
      const std::unique_ptr<OperatorCheck> trial =
          projection_check(backend, kind, rows, columns, most);
      const Outcome all = trial->run(phase, {most}, most);
      for (const uint32_t count : {1U, 9U, 17U}) {
        require_prefix(trial->run(phase, {count}, count).output, all.output,
                       formatted("for {} rows than for {}", count, most));
      }
    };
    compare(Phase::decode, 20, 3328, 33);
    compare(Phase::prefill, 40, 256, 70);
  });
}

}  // namespace

CheckResult check_operator(Backend& backend, const char* name, const std::vector<CheckCase>& cases,
                           double tolerance) {
  Ledger ledger;
  const std::unique_ptr<Backend> reference = make_reference_backend(ledger);
  return check_trials({name, 0, tolerance}, cases, [&](const CheckCase& next, CheckResult& result) {
    const Outcome want =
        next.make(*reference, kCheckedRows)->run(Phase::prefill, {kCheckedRows}, kCheckedRows);
    const std::unique_ptr<OperatorCheck> trial = next.make(backend, kCheckedRows);
    for (const Phase phase : {Phase::prefill, Phase::decode}) {
      const Outcome whole = trial->run(phase, {kCheckedRows}, kCheckedRows);
      require_close(result,
                    largest_deviation(whole.output, want.output, trial->addend(), trial->width()));
      const Outcome cut = trial->run(phase, {1, 9}, 10);
      require_prefix(cut.output, whole.output, "when the rows come in two calls");
    }
  });
}

std::vector<CheckResult> self_check(Backend& backend, const Tolerances& tolerances) {
  constexpr SuiteSize kSize = SuiteSize::small;
  return {
      check_embedding(backend),
      check_operator(backend, "projection", projection_cases(kSize), tolerances.project),
      check_operator(backend, "feed-forward", feed_forward_cases(kSize), tolerances.feed_forward),
      check_operator(backend, "experts", expert_cases(kSize), tolerances.feed_forward),
      check_operator(backend, "attention", attention_cases(kSize), tolerances.attend),
      check_operator(backend, "Gated DeltaNet", delta_net_cases(kSize), tolerances.delta_net),
      check_commit(backend),
      check_batches(backend),
      check_drafting(backend, tolerances),
      check_row_counts(backend)};
}

std::string first_failure(const std::vector<CheckResult>& results) {
  for (const CheckResult& result : results) {
    if (!result.failure.empty()) return formatted("{}: {}", result.name, result.failure);
  }
  return {};
}

}  // namespace tokspur
