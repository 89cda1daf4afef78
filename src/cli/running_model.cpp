#include "cli/running_model.h"

#include <utility>

#include "api/cache_status.h"
#include "base/format.h"
#include "base/log.h"
#include "base/system.h"
#include "cli/device_status.h"
#include "cli/memory_status.h"
#include "cli/sizing.h"

namespace tokspur {
namespace {

// Null, with the reason in the log, if there is to be none. Serving never depends on it.
std::unique_ptr<DiskTier> open_disk_tier(LoadedModel& loaded, const ModelOptions& options) {
  if (options.cache_disk == 0) return nullptr;
  const std::optional<std::filesystem::path> parent =
      options.cache_dir.empty() ? user_cache_folder() : with_home_expanded(options.cache_dir);
  try {
    if (!parent) throw Error("there is no home folder, and no --cache-dir");
    const std::filesystem::path folder = *parent / "states";
    make_private_folder(folder);
    const uint64_t quota =
        options.cache_disk.value_or(default_disk_quota(std::filesystem::space(folder).capacity));
    auto tier = std::make_unique<DiskTier>(loaded.model(), loaded.host_ledger(),
                                           DiskOptions{folder, quota});
    log_line(formatted("disk cache: up to {} in {}", formatted_bytes(quota), folder.string()));
    return tier;
  } catch (const std::runtime_error& error) {
    log_line(formatted("disk cache: off: {}", error.what()));
    return nullptr;
  }
}

}  // namespace

RunningModel::RunningModel(const ModelOptions& options, std::function<void(std::string_view)> log) {
  load(options);
  disk_ = open_disk_tier(*loaded_, options);
  source_.emplace(loaded_->model(), *served_, loaded_->ledger(), disk_.get());
  trim_heap();
  governor_.emplace(loaded_->host_ledger(), system_pressure());
  governed_.emplace(*source_, *governor_, loaded_->model().costs());
  engine_.emplace(*served_, *governed_, std::move(log));
}

void RunningModel::load(const ModelOptions& options) {
  GpuChoice gpu = open_device(options);
  const ModelFiles files(fetch_model(options, gpu.device.get(), Revision::cached_if_any));
  served_ = describe_model(files);  // first, so that a bad tokenizer fails before the long load
  loaded_.emplace(files, options, std::move(gpu));
  served_->context = loaded_->context();
}

RunningModel::~RunningModel() {
  engine_.reset();
  if (disk_ == nullptr) return;
  disk_->end_rationing();
  try {
    source_->flush();
  } catch (const std::exception& error) {
    log_line(formatted("disk cache: the last turns were not saved: {}", error.what()));
  }
}

std::vector<StatusSection> RunningModel::status() {
  const auto memory = [this] {
    return memory_status_json(loaded_->host_ledger(), loaded_->ledger(), governor_->pressure());
  };
  return {
      {"device", [device = device_status_json(*loaded_)] { return JsonText(device); }},
      {"machine", machine_status_json},
      {"cache", [this] { return cache_status_json(source_->status()); }},
      {"memory", memory},
      {"disk", [this] { return disk_status_json(disk_.get()); }},
  };
}

}  // namespace tokspur
