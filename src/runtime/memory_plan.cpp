#include "runtime/memory_plan.h"

#include <algorithm>

#include "backend/layers.h"
#include "base/error.h"
#include "base/format.h"
#include "base/numbers.h"
#include "memory/request_cost.h"

namespace tokspur {
namespace {

constexpr uint64_t kMebibyte = uint64_t{1} << 20;
constexpr uint32_t kSmallestDefaultContext = 2048;

// What the model cannot have of the memory that holds it.
uint64_t reserved_bytes(const MemoryBudget& budget, const MemoryNeeds& needs) {
  // A GPU's pool grows in steps, and loses a little between its allocations.
  if (budget.separate_gpu) return needs.driver > 0 ? needs.driver + 96 * kMebibyte : 0;
  // The disk cache's buffers and a little growth must not take from the context.
  return needs.process + budget.request_room + 4 * kMebibyte;
}

}  // namespace

MemoryBudget memory_budget(uint64_t machine_bytes, uint64_t max_memory, const DeviceFacts* gpu) {
  const auto limited = [=](uint64_t most, uint64_t by_default) {
    return max_memory > 0 ? std::min(max_memory, most) : by_default;
  };
  // A quarter of the machine is left for the editor and the build.
  const uint64_t host_default = machine_bytes / 4 * 3;
  MemoryBudget budget = {.separate_gpu = gpu != nullptr && !gpu->shares_host_memory};
  if (budget.separate_gpu) {
    // A sixteenth of what is free there is left for the display and other programs.
    const uint64_t usable = gpu->memory_bytes / 16 * 15 + gpu->driver_bytes;
    budget.model_ceiling = limited(usable, usable);
    budget.host_ceiling = host_default;
    budget.driver = gpu->driver_bytes + gpu->driver_bytes / 16;
  } else {
    budget.host_ceiling = budget.model_ceiling = std::min(
        limited(machine_bytes, host_default), gpu != nullptr ? gpu->memory_bytes : machine_bytes);
  }
  budget.request_room = std::min(budget.host_ceiling / 16, 256 * kMebibyte);
  return budget;
}

uint32_t plan_context(const MemoryBudget& budget, const MemoryNeeds& needs, uint32_t wanted) {
  const uint64_t reserved = reserved_bytes(budget, needs);
  const uint64_t fixed = needs.weights + needs.working + reserved;
  const uint64_t spare = budget.model_ceiling - std::min(budget.model_ceiling, fixed);
  // On the host a prompt is held beside its pages, at worst as a list of ids.
  const uint64_t per_token =
      needs.kv_per_token + (budget.separate_gpu ? 0 : parsing_cost("123456, "));
  const uint64_t pages = spare / std::max<uint64_t>(per_token * kPageTokens, 1);
  const auto fits =
      static_cast<uint32_t>(std::min<uint64_t>(pages * kPageTokens, needs.trained_context));
  const uint32_t needed =
      wanted > 0 ? wanted : std::min(needs.trained_context, kSmallestDefaultContext);
  if (fits < needed) {
    const uint64_t context = per_token * round_up(needed, kPageTokens);
    throw MemoryError(formatted(
        "{} of weights, {} of working memory{} and {} for a context of {} tokens make {}, over the "
        "{} memory ceiling, which has room for a context of {}",
        formatted_bytes(needs.weights), formatted_bytes(needs.working),
        reserved > 0 ? ", " + formatted_bytes(reserved) + " for the process and requests" : "",
        formatted_bytes(context), needed, formatted_bytes(fixed + context),
        formatted_bytes(budget.model_ceiling), fits));
  }
  if (needs.loading_peak + needs.beside_loading > budget.host_ceiling) {
    throw MemoryError(formatted(
        "{} of weights as they are repacked and {} for the process are over the {} memory ceiling",
        formatted_bytes(needs.loading_peak), formatted_bytes(needs.beside_loading),
        formatted_bytes(budget.host_ceiling)));
  }
  return wanted > 0 ? wanted : fits;
}

}  // namespace tokspur
