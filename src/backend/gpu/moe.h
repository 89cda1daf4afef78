// Dispatch of a mixture of experts. The routing stays on the device.
#pragma once

#include "backend/gpu/matmuls.h"

namespace tokspur {

class GpuMoe {
 public:
  GpuMoe(DeviceMemory& memory, Device& device, Matmuls& matmuls)
      : memory_(memory), device_(device), matmuls_(matmuls) {}

  // As Operators::moe().
  void add(const FeedForward& layer, Rows x, const Epilogue& to, Phase phase);

 private:
  DeviceMemory& memory_;
  Device& device_;
  Matmuls& matmuls_;
  Scratch logits_{memory_};
  Scratch choices_{memory_};
  Scratch weights_{memory_};
  Scratch places_{memory_};
  Scratch blocks_{memory_};
  Scratch results_{memory_};
  ActivationScratch gathered_{memory_};
  Scratch gathered_squares_{memory_};
};

}  // namespace tokspur
