#include "backend/gpu/device.h"

#include "base/error.h"

namespace tokspur {

std::unique_ptr<Device> open_gpu() {
  std::string reason;
  for (const DeviceTier& route : device_tiers()) {
    try {
      return route.open();
    } catch (const NoSuchGpu& error) {
      reason = "no " + route.name + ": " + error.what();
    }
  }
  throw NoSuchGpu(reason);
}

std::string_view kernel_hash() {
  return
#include "kernel_hash.inc"
      ;
}

}  // namespace tokspur
