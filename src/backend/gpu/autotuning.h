// Gives each matrix its config, and times matmuls for the autotuner that asks.
#pragma once

#include <set>
#include <string>
#include <utility>

#include "backend/gpu/packed_matrix.h"
#include "backend/gpu/variants.h"

namespace tokspur {

class Autotuning {
 public:
  // With no autotuner, every matmul is the usual one.
  Autotuning(DeviceMemory& memory, Device& device, Autotuner autotuner)
      : memory_(memory), device_(device), autotuner_(std::move(autotuner)) {}

  std::unique_ptr<Matrix> planned(std::unique_ptr<PackedMatrix> matrix);
  // The end of Backend::numerics(): the shapes whose configs change the rounding, if any.
  std::string numerics() const;

 private:
  DeviceMemory& memory_;
  Device& device_;
  Autotuner autotuner_;
  std::set<std::string> packed_shapes_;
};

}  // namespace tokspur
