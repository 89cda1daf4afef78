// A loaded model behind an engine.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string_view>

#include "cache/disk/disk_cache.h"
#include "engine/engine.h"
#include "engine/model_runner.h"
#include "runtime/loading.h"
#include "runtime/status.h"

namespace tokspur {

class RunningModel {
 public:
  // `log` gets a line for each request.
  RunningModel(ModelOptions options, std::function<void(std::string_view)> log);
  // Saves the current conversation, and what else the disk cache lacks for a few seconds.
  ~RunningModel();

  Engine& engine() { return *engine_; }
  Governor& governor() { return *governor_; }

  // Safe on any thread. It does not wait for the engine.
  RuntimeStatus status();

 private:
  void load(const ModelOptions& options);

  std::optional<ServedModel> served_;
  std::optional<LoadedModel> loaded_;
  DeviceStatus device_;
  std::unique_ptr<DiskCache> disk_;
  std::optional<ModelRunner> runner_;
  std::optional<Governor> governor_;
  std::optional<Engine> engine_;
};

}  // namespace tokspur
