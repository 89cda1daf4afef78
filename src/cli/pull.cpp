// tokspur pull
#include <cstdio>

#include "cli/loading.h"

namespace tokspur {

int pull_command(const ModelOptions& model, bool force) {
  const GpuChoice gpu = force && !model.model.empty() ? GpuChoice() : open_device(model);
  const Revision revision = force ? Revision::newest_unchecked : Revision::newest;
  std::puts(fetch_model(model, gpu.device.get(), revision).c_str());
  return 0;
}

}  // namespace tokspur
