// tokspur pull
#include <cstdio>

#include "cli/loading.h"

namespace tokspur {

int pull_command(const ModelOptions& model) {
  const GpuChoice gpu = model.model.empty() ? open_device(model) : GpuChoice();
  std::puts(fetch_model(model, gpu.device.get(), Revision::newest).c_str());
  return 0;
}

}  // namespace tokspur
