// tokspur pull
#include <cstdio>

#include "cli/loading.h"

namespace tokspur {

int pull_command(const ModelOptions& model) {
  const std::unique_ptr<Device> gpu = model.model.empty() ? open_device(model) : nullptr;
  std::puts(fetch_model(model, gpu.get(), Revision::newest).c_str());
  return 0;
}

}  // namespace tokspur
