// For a build with neither Metal nor CUDA.
#include "backend/gpu/device.h"

namespace tokspur {

std::vector<DeviceTier> device_tiers() {
  return {{"CUDA", []() -> std::unique_ptr<Device> {
             throw NoSuchGpu("this executable was built without it");
           }}};
}

}  // namespace tokspur
