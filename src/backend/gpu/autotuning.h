// Gives each matrix its plan, and times products for the planner that asks.
#pragma once

#include <set>
#include <string>
#include <utility>

#include "backend/gpu/packed_matrix.h"
#include "backend/gpu/variants.h"

namespace tokspur {

class ProductPlanning {
 public:
  // With no planner, every product is the usual one.
  ProductPlanning(Backend& backend, Device& device, Planner planner)
      : backend_(backend), device_(device), planner_(std::move(planner)) {}

  std::unique_ptr<Matrix> planned(std::unique_ptr<PackedMatrix> matrix);
  // The end of Backend::numerics(): the shapes whose plans change the rounding, if any.
  std::string numerics() const;

 private:
  Backend& backend_;
  Device& device_;
  Planner planner_;
  std::set<std::string> packed_shapes_;
};

}  // namespace tokspur
