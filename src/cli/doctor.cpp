// A report on this machine that can be pasted into a bug: no paths, names or prompts.
#include <sys/utsname.h>

#include <cstdio>

#include "backend/cpu/cpu_backend.h"
#include "backend/gpu/limits.h"
#include "base/format.h"
#include "base/machine.h"
#include "base/system.h"
#include "cli/commands.h"
#include "runtime/autotune_cache.h"
#include "runtime/gpu_choice.h"

namespace tokspur {
namespace {

void report(std::string_view label, std::string_view text) {
  std::puts(formatted("{:<9}{}", label, text).c_str());
  std::fflush(stdout);
}

// Returns whether all passed.
bool report_checks(const std::vector<CheckResult>& checks) {
  for (const CheckResult& check : checks) {
    std::string finding = check.tolerance > 0
                              ? formatted("ok: largest error {:.2g}, of {:.2g} allowed",
                                          check.largest_error, check.tolerance)
                              : "ok: the same bytes";
    if (!check.failure.empty()) finding = "FAILED: " + check.failure;
    report("", formatted("  {:<27}{}", check.name, finding));
  }
  return first_failure(checks).empty();
}

}  // namespace

int doctor_command(std::string_view version) {
  utsname system{};
  uname(&system);
  report("tokspur", formatted("{}, GPU kernels {}", version, kernel_hash()));
  report("system", formatted("{} {} {}, {} of memory", std::string_view(system.sysname),
                             std::string_view(system.release), std::string_view(system.machine),
                             formatted_bytes(machine_memory_bytes())));
  const MachineReport machine = machine_report();
  report("machine", formatted("{}, power mode {}, {} of swap in use",
                              machine.chip.empty() ? "an unknown chip" : machine.chip,
                              machine.power_mode.empty() ? "unknown" : machine.power_mode,
                              formatted_bytes(machine.swap_used_bytes)));

  Ledger ledger;
  const std::unique_ptr<Backend> cpu = make_cpu_backend(ledger);
  report("checked", cpu->description());
  bool sound = report_checks(self_check(*cpu, kCpuTolerances));

  const GpuChoice choice = choose_gpu(Recheck::always);
  for (const TierVerdict& verdict : choice.verdicts) {
    if (verdict.checks.empty()) {
      report("not used", formatted("{}: {}", verdict.tier, verdict.why_not));
    } else {
      report("checked", verdict.tier);
      sound = report_checks(verdict.checks) && sound;
    }
  }
  if (choice.device == nullptr) {
    report("active", cpu->description());
  } else {
    const DeviceFacts& gpu = choice.device->facts();
    report("active", formatted("GPU ({}), {}", gpu.name, gpu.driver));
    report("", formatted("{} to use, copied at {:.0f} GB/s; multiplies at {:.1f} TFLOP/s",
                         formatted_bytes(gpu.memory_bytes),
                         measure_copy_bandwidth(*choice.device) / 1e9,
                         measure_matrix_rate(*choice.device) / 1e12));
    const AutotuneCache autotune(choice.tier(), gpu);
    for (const auto& [shape, config] : autotune.kept())
      report("timed", formatted("{}: {}", shape, config));
  }
  if (choice.is_fallback()) report("FALLBACK", "this is not the machine's best tier; see above");
  return sound ? 0 : 1;
}

}  // namespace tokspur
