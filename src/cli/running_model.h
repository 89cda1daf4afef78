// A loaded model behind an engine.
#pragma once

#include <functional>
#include <optional>
#include <string_view>

#include "api/api.h"
#include "api/cache_status.h"
#include "cli/loading.h"
#include "engine/engine.h"
#include "engine/model_source.h"

namespace tokspur {

class RunningModel {
 public:
  // `log` gets a line for each turn.
  RunningModel(const ModelOptions& options, std::function<void(std::string_view)> log) {
    std::unique_ptr<Device> gpu = open_device(options);
    const ModelFiles files(fetch_model(options, gpu.get(), Revision::cached_if_any));
    served_ = describe_model(files);  // first, so that a bad tokenizer fails before the long load
    loaded_.emplace(files, options, std::move(gpu));
    served_->context = loaded_->context();
    source_.emplace(loaded_->model(), *served_, loaded_->ledger());
    engine_.emplace(*served_, *source_, std::move(log));
  }

  Engine& engine() { return *engine_; }

  // The sections of /status, which must not outlive this.
  std::vector<StatusSection> status() {
    const JsonText device = JsonText::object({{"kind", loaded_->gpu() != nullptr ? "gpu" : "cpu"},
                                              {"description", loaded_->device_description()}});
    return {
        {"device", [device] { return JsonText(device); }},
        {"cache", [this] { return cache_status_json(source_->status()); }},
    };
  }

 private:
  std::optional<ServedModel> served_;
  std::optional<LoadedModel> loaded_;
  std::optional<ModelSource> source_;
  std::optional<Engine> engine_;
};

}  // namespace tokspur
