// Dispatch of a mixture of experts. The routing stays on the device.
#pragma once

#include "backend/gpu/matmuls.h"

namespace tokspur {

class GpuMoe {
 public:
  GpuMoe(Backend& backend, Device& device, Matmuls& products)
      : backend_(backend), device_(device), matmuls_(products) {}

  // Adds the output of a layer with experts to x.
  void add(const FeedForward& layer, Rows x, Phase phase);

 private:
  Backend& backend_;
  Device& device_;
  Matmuls& matmuls_;
  Scratch logits_{backend_};
  Scratch choices_{backend_};
  Scratch shares_{backend_};
  Scratch places_{backend_};
  Scratch blocks_{backend_};
  Scratch results_{backend_};
  ActivationScratch gathered_{backend_};
};

}  // namespace tokspur
