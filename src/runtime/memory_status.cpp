#include "runtime/memory_status.h"

#include "base/system.h"

namespace tokspur {
namespace {

JsonText::Members ledger_members(const Ledger& ledger) {
  return {{"ceiling_bytes", ledger.ceiling()},
          {"used_bytes", ledger.used()},
          {"peak_bytes", ledger.peak()},
          {"weights_bytes", ledger.used(Use::weights)},
          {"kv_bytes", ledger.used(Use::kv_pages)},
          {"state_bytes", ledger.used(Use::recurrent_state)},
          {"scratch_bytes", ledger.used(Use::scratch)},
          {"request_bytes", ledger.used(Use::requests)},
          {"process_bytes", ledger.used(Use::process)}};
}

}  // namespace

JsonText memory_status_json(const Ledger& host, const Ledger& model, Pressure pressure) {
  JsonText::Members members = ledger_members(host);
  members.emplace_back("footprint_bytes", footprint_bytes());
  members.emplace_back("heap_bytes", heap_bytes());
  members.emplace_back("pressure", name_of(pressure));
  members.emplace_back("refusing_work", host.shortage());
  members.emplace_back("gpu",
                       &model != &host ? JsonText::object(ledger_members(model)) : JsonText());
  return JsonText::object(members);
}

JsonText disk_status_json(const DiskCache* disk) {
  if (disk == nullptr) return {};
  const DiskFigures figures = disk->figures();
  return JsonText::object({{"folder", disk->options().folder.string()},
                           {"quota_bytes", disk->options().quota},
                           {"used_bytes", figures.used_bytes},
                           {"written_bytes", figures.written_bytes},
                           {"restores", figures.restores},
                           {"restored_tokens", figures.restored_tokens},
                           {"damaged_files", figures.damaged_files},
                           {"failed_writes", figures.failed_writes}});
}

}  // namespace tokspur
