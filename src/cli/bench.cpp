// tokspur bench
#include <cstdio>

#include "backend/gpu/limits.h"
#include "base/format.h"
#include "base/system.h"
#include "cli/speed_trials.h"
#include "runtime/loading.h"
#include "server/status/runtime_sections.h"

namespace tokspur {
namespace {

struct BenchReport {
  std::string model;
  std::string backend;
  std::string fallback;  // why the hardware's best tier is not the one measured, or empty
  uint64_t weight_bytes = 0;
  uint64_t peak_resident_bytes = 0;
  double bandwidth_limit = 0;          // bytes a second
  double operation_limit = 0;          // a second: in int8 on the CPU, and in bfloat16 on a GPU
  std::optional<uint64_t> dispatches;  // of a GPU's decode step
  std::vector<Trial> trials;

  // A verification's time in decode steps at the same depth, if those were measured.
  std::optional<double> in_steps(const Trial& trial) const {
    for (const Trial& decode : trials) {
      if (trial.kind == TrialKind::verify && decode.kind == TrialKind::decode &&
          decode.depth == trial.depth) {
        return trial.median_seconds() / (decode.median_seconds() / decode.tokens);
      }
    }
    return std::nullopt;
  }
};

std::string bench_table(const BenchReport& report) {
  std::string text = formatted(
      "model    {} ({} of weights)\ndevice   {}\nlimits   {:.1f} GB/s and {:.0f} {} GOP/s, as "
      "measured now\n"
      "memory   {} resident at the peak\n{}\n",
      report.model, formatted_bytes(report.weight_bytes), report.backend,
      report.bandwidth_limit / 1e9, report.operation_limit / 1e9,
      report.dispatches ? "bfloat16" : "int8", formatted_bytes(report.peak_resident_bytes),
      report.dispatches ? formatted("decode   {} dispatches a token\n", *report.dispatches) : "");
  if (!report.fallback.empty())
    text += formatted("FALLBACK: not this machine's best tier: {}\n\n", report.fallback);
  text +=
      "         tokens   depth    tok/s     (slowest-fastest)     GB/s  share     GOP/s  share  "
      "steps\n";
  for (const Trial& trial : report.trials) {
    const double seconds = trial.median_seconds();
    const double operations = trial.operations / seconds;
    const std::optional<double> steps = report.in_steps(trial);
    text +=
        formatted("{:8}{:7}{:8}{:9.1f}{:>22}{:9.1f}{:6.0f}%{:10.0f}{:>7}{:>7}\n", trial.name(),
                  trial.tokens, trial.depth, trial.tokens / seconds,
                  formatted("({:.1f}-{:.1f})", trial.tokens / trial.seconds.back(),
                            trial.tokens / trial.seconds.front()),
                  trial.bytes / seconds / 1e9, 100 * trial.bytes / seconds / report.bandwidth_limit,
                  operations / 1e9, formatted("{:.0f}%", 100 * operations / report.operation_limit),
                  steps ? formatted("{:.2f}", *steps) : "-");
  }
  return text;
}

std::string bench_json(const BenchReport& report) {
  std::vector<Json> trials;
  for (const Trial& trial : report.trials) {
    const double seconds = trial.median_seconds();
    const double operations = trial.operations / seconds;
    trials.push_back({
        {"kind", trial.name()},
        {"tokens", trial.tokens},
        {"depth", trial.depth},
        {"tokens_per_second", trial.tokens / seconds},
        {"seconds", trial.seconds},
        {"bytes_per_second", trial.bytes / seconds},
        {"bandwidth_share", trial.bytes / seconds / report.bandwidth_limit},
        {"operations_per_second", operations},
        {"operation_share", operations / report.operation_limit},
        {"decode_steps", or_null(report.in_steps(trial))},
    });
  }
  const Json whole = {
      {"version", 1},
      {"model", report.model},
      {"device", report.backend},
      {"fallback", or_null(report.fallback)},
      {"machine", machine_json()},
      {"weight_bytes", report.weight_bytes},
      {"peak_resident_bytes", report.peak_resident_bytes},
      {"bandwidth_limit", report.bandwidth_limit},
      {"operation_limit", report.operation_limit},
      {"dispatches_per_token", or_null(report.dispatches)},
      {"trials", trials},
  };
  return json_text(whole) + "\n";
}

uint64_t dispatches_of_a_step(Model& model, const Device& gpu) {
  const uint64_t before = gpu.dispatch_count();
  Sequence sequence;
  const Token token = 0;
  model.highest(model.logit_rows(model.forward({Phase::decode, {{&sequence, {&token, 1}}}}), 0, 1),
                1);
  return gpu.dispatch_count() - before;
}

}  // namespace

int bench_command(const ModelOptions& model, const BenchOptions& options) {
  GpuChoice gpu = open_device(model);
  const ModelFiles files(fetch_model(model, gpu.device.get(), Revision::cached_if_any));
  LoadedModel loaded(files, model, std::move(gpu));
  BenchReport report = {.model = files.name(),
                        .backend = loaded.model().backend().description(),
                        .weight_bytes = loaded.ledger().used(Use::weights),
                        .trials = run_trials(loaded.model(), loaded.context(), options)};
  if (loaded.gpu_choice().is_fallback()) report.fallback = loaded.gpu_choice().refusals();
  report.peak_resident_bytes = peak_resident_bytes();  // before the limits' own buffers add to it
  if (loaded.gpu() != nullptr) {
    report.bandwidth_limit = measure_copy_bandwidth(*loaded.gpu());
    report.operation_limit = measure_matrix_rate(*loaded.gpu());
    report.dispatches = dispatches_of_a_step(loaded.model(), *loaded.gpu());
  } else {
    Ledger unlimited;
    const CpuLimits limits = measure_cpu_limits(unlimited, cpu_options(model));
    report.bandwidth_limit = limits.read_bytes_per_second;
    report.operation_limit = limits.int8_operations_per_second;
  }
  std::fputs((options.json ? bench_json(report) : bench_table(report)).c_str(), stdout);
  return 0;
}

}  // namespace tokspur
