// Weights, repacked without loss into the GPU's tiles (kernels/params.h).
#pragma once

#include <memory>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "backend/backend.h"

namespace tokspur {

struct WeightFormat {
  std::string_view name;  // ends the names of its kernels
  uint32_t bits;
  uint32_t factors;  // a Factors
  uint32_t groups_at;
  uint32_t blocks_at;
  uint32_t tile_bytes;
};

// Rows of one format, which one dispatch multiplies.
struct MatrixPart {
  const WeightFormat* format = nullptr;
  bool halves = false;  // whether its 16-bit floats are half, not bfloat
  uint32_t rows = 0;    // of results: a gate and its up row count once
  uint32_t tiles = 0;   // down
  uint32_t steps = 0;   // tiles across
  std::unique_ptr<Buffer> buffer;
};

class PackedMatrix final : public Matrix {
 public:
  // Neighbouring tensors of one format share a part.
  static std::unique_ptr<PackedMatrix> stack(Backend& backend, std::span<const Tensor> tensors);
  // Of one format, they make one part whose tiles hold 8 rows of each. Otherwise, a part each.
  static std::unique_ptr<PackedMatrix> gate_up(Backend& backend, const Tensor& gate,
                                               const Tensor& up);

  PackedMatrix(uint32_t rows, uint32_t columns, std::vector<MatrixPart> parts);

  std::span<const MatrixPart> parts() const { return parts_; }

 private:
  std::vector<MatrixPart> parts_;
};

inline const PackedMatrix& packed(const Matrix& matrix) {
  return static_cast<const PackedMatrix&>(matrix);
}

}  // namespace tokspur
