#include "runtime/device_status.h"

#include "base/machine.h"
#include "base/system.h"

namespace tokspur {

JsonText device_status_json(LoadedModel& loaded) {
  const GpuChoice& choice = loaded.gpu_choice();
  const AutotuneCache::ByShape plans = loaded.gpu_plans();
  return JsonText::object(
      {{"kind", loaded.gpu() != nullptr ? "gpu" : "cpu"},
       {"description", loaded.device_description()},
       {"tier", choice.tier()},
       {"reason", choice.reason()},
       {"fallback", choice.is_fallback()},
       {"flags", JsonText::object({loaded.flags().begin(), loaded.flags().end()})},
       {"variants", JsonText::object({plans.begin(), plans.end()})}});
}

JsonText machine_status_json() {
  const auto if_known = [](const std::string& text) {
    return text.empty() ? JsonText() : JsonText(text);
  };
  const MachineReport machine = machine_report();
  return JsonText::object({{"chip", if_known(machine.chip)},
                           {"memory_bytes", machine_memory_bytes()},
                           {"swap_used_bytes", machine.swap_used_bytes},
                           {"power_mode", if_known(machine.power_mode)}});
}

}  // namespace tokspur
