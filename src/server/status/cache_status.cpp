#include "server/status/cache_status.h"

#include "engine/model_runner.h"

namespace tokspur {

JsonText cache_status_json(const CacheStatus& status) {
  std::vector<JsonText> misses;
  misses.reserve(status.misses.size());
  for (const Miss& miss : status.misses) {
    misses.push_back(
        JsonText::object({{"cause", miss.cause_name()},
                          {"message", miss.message ? JsonText(*miss.message) : JsonText()},
                          {"part", miss.part},
                          {"character", miss.character},
                          {"tokens", miss.tokens},
                          {"seen_tokens", miss.seen_tokens},
                          {"seconds", miss.seconds},
                          {"explanation", miss.description()}}));
  }
  return JsonText::object({{"budget_bytes", status.usage.budget},
                           {"bytes", status.usage.bytes},
                           {"sequences", status.usage.sequences},
                           {"tokens", status.usage.tokens},
                           {"evictions", status.usage.evictions},
                           {"miss_count", status.miss_count},
                           {"misses", JsonText::array(misses)}});
}

}  // namespace tokspur
