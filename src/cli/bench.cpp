// tokspur bench
#include <algorithm>
#include <cstdio>

#include "backend/gpu/limits.h"
#include "base/format.h"
#include "base/system.h"
#include "cli/bug_report.h"
#include "cli/speed_trials.h"
#include "runtime/draft_choice.h"
#include "runtime/loading.h"
#include "runtime/status.h"
#include "server/status/runtime_sections.h"

namespace tokspur {
namespace {

struct BenchReport {
  std::string model;
  std::string backend;
  std::string fallback;  // why the hardware's best tier is not the one measured, or empty
  uint64_t weight_bytes = 0;
  uint64_t peak_resident_bytes = 0;
  RateLimits limits;
  std::optional<uint64_t> dispatches;  // of a GPU's decode step
  std::vector<Trial> trials;

  // The time of a verification or a proposal in decode steps at the same depth, if those were
  // measured.
  std::optional<double> in_steps(const Trial& trial) const {
    for (const Trial& decode : trials) {
      if (is_speculation(trial.kind) && decode.kind == TrialKind::decode &&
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
      report.model, formatted_bytes(report.weight_bytes), report.backend, report.limits.bytes / 1e9,
      report.limits.operations / 1e9, report.dispatches ? "bfloat16" : "int8",
      formatted_bytes(report.peak_resident_bytes),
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
    text += formatted("{:8}{:7}{:8}{:9.1f}{:>22}{:9.1f}{:6.0f}%{:10.0f}{:>7}{:>7}\n", trial.name(),
                      trial.tokens, trial.depth, trial.tokens / seconds,
                      formatted("({:.1f}-{:.1f})", trial.tokens / trial.seconds.back(),
                                trial.tokens / trial.seconds.front()),
                      trial.bytes / seconds / 1e9,
                      100 * trial.bytes / seconds / report.limits.bytes, operations / 1e9,
                      formatted("{:.0f}%", 100 * operations / report.limits.operations),
                      steps ? formatted("{:.2f}", *steps) : "-");
  }
  return text;
}

std::string profile_tables(const BenchReport& report, const LoadedModel& loaded) {
  std::string text;
  for (const Trial& trial : report.trials) {
    text += formatted(
        "\n{} of {} tokens at depth {}: {:.2f} ms; its kernels, timed one by one, {:.2f} ms\n{}",
        trial.name(), trial.tokens, trial.depth, 1e3 * trial.median_seconds(),
        1e3 * total_seconds(trial.kernels), profile_table(trial.kernels, report.limits));
  }
  text += "\n";
  for (const auto& [shape, config] : loaded.device_status().kernel_configs)
    text += report_line("timed", formatted("{}: {}", shape, config));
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
        {"bandwidth_share", trial.bytes / seconds / report.limits.bytes},
        {"operations_per_second", operations},
        {"operation_share", operations / report.limits.operations},
        {"decode_steps", or_null(report.in_steps(trial))},
    });
    if (!trial.kernels.empty())
      trials.back()["kernels"] = profile_json(trial.kernels, report.limits);
  }
  const Json whole = {
      {"version", 1},
      {"model", report.model},
      {"device", report.backend},
      {"fallback", or_null(report.fallback)},
      {"machine", machine_json()},
      {"weight_bytes", report.weight_bytes},
      {"peak_resident_bytes", report.peak_resident_bytes},
      {"bandwidth_limit", report.limits.bytes},
      {"operation_limit", report.limits.operations},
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

int bench_command(const ModelOptions& model, const BenchOptions& options,
                  std::string_view version) {
  GpuChoice gpu = open_device(model);
  const ModelFiles files(fetch_model(model, gpu.device.get(), Revision::cached_if_any));
  std::unique_ptr<DraftFiles> head;
  if (std::ranges::count(options.propose, 0) < std::ssize(options.propose)) {
    head = find_head(files, model);
    if (head == nullptr) throw RequestError("--propose", "this model has no MTP head");
  }
  LoadedModel loaded(files, model, std::move(gpu), head.get());
  if (options.profile && loaded.gpu() == nullptr) {
    throw Error("--profile times a GPU's kernels, but the model is on the CPU: " +
                loaded.gpu_choice().reason());
  }
  Device* profiled = options.profile ? loaded.gpu() : nullptr;
  BenchReport report = {.model = files.name(),
                        .backend = loaded.model().backend().description(),
                        .weight_bytes = loaded.ledger().used(Use::weights),
                        .trials = run_trials(loaded.model(), loaded.context(), options, profiled)};
  if (loaded.gpu_choice().is_fallback()) report.fallback = loaded.gpu_choice().refusals();
  report.peak_resident_bytes = peak_resident_bytes();  // before the limits' own buffers add to it
  if (loaded.gpu() != nullptr) {
    report.limits.bytes = measure_copy_bandwidth(*loaded.gpu());
    report.limits.operations = measure_matrix_rate(*loaded.gpu());
    report.dispatches = dispatches_of_a_step(loaded.model(), *loaded.gpu());
  } else {
    Ledger unlimited;
    const CpuLimits limits = measure_cpu_limits(unlimited, cpu_options(model));
    report.limits.bytes = limits.read_bytes_per_second;
    report.limits.operations = limits.int8_operations_per_second;
  }
  std::string text = options.json ? bench_json(report) : bench_table(report);
  if (options.profile && !options.json) {
    text = report_heading(version) + report_line("active", gpu_summary(profiled->facts())) + text +
           profile_tables(report, loaded);
  }
  std::fputs(text.c_str(), stdout);
  return 0;
}

}  // namespace tokspur
