// Weights, repacked without loss into the GPU's tiles (kernels/params.h).
#pragma once

#include <memory>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "backend/backend.h"
#include "backend/gpu/kernels/params.h"
#include "backend/gpu/variants.h"

namespace tokspur {

struct WeightFormat {
  std::string_view name;  // ends the names of its kernels
  uint32_t bits;
  uint32_t factors;  // a Factors
  bool table;
  // As in TileLayout: of a tile, or of a slab.
  uint32_t stored_rows;
  uint32_t groups_at;
  uint32_t blocks_at;
  uint32_t stored_bytes;
  uint32_t extension_bytes;
};

// All that rows must have in common to share a dispatch. WeightArgs says what the flags mean.
struct WeightCoding {
  const WeightFormat* format = nullptr;
  bool halves = false;
  bool extended = false;
  decltype(CodeLayout::levels) levels = nullptr;
  const PointGrid* grid = nullptr;

  uint32_t stored_bytes() const {
    return format->stored_bytes + (extended ? format->extension_bytes : 0);
  }
  // The name in SLAB_FORMATS, or nothing.
  std::string_view slab_format() const;
  // The columns that share their factors in such a format.
  uint32_t slab_group() const { return format->factors == kAffine && !extended ? 64 : 32; }
  bool operator==(const WeightCoding&) const = default;
};

// Rows of one coding, which one dispatch multiplies.
struct MatrixPart {
  WeightCoding coding;
  WeightArgs arguments{};
  uint32_t rows = 0;   // of results: a gate and its up row count once
  uint32_t tiles = 0;  // down; an even number, where they are stored as slabs
  std::unique_ptr<Buffer> buffer;
  MatmulShape shape;
  KernelConfig config;
};

class PackedMatrix final : public Matrix {
 public:
  // Neighbouring tensors of one coding share a part.
  static std::unique_ptr<PackedMatrix> stack(DeviceMemory& memory, Device& device,
                                             std::span<const Tensor> tensors);
  // Gates and ups of one coding make one part, whose tiles hold 8 rows of each. Otherwise, two.
  static std::unique_ptr<PackedMatrix> gate_up(DeviceMemory& memory, Device& device,
                                               std::span<const Tensor> tensors);

  PackedMatrix(uint32_t rows, uint32_t columns, std::vector<MatrixPart> parts);

  std::span<const MatrixPart> parts() const { return parts_; }
  std::span<MatrixPart> parts() { return parts_; }

 private:
  std::vector<MatrixPart> parts_;
};

inline const PackedMatrix& packed(const Matrix& matrix) {
  return static_cast<const PackedMatrix&>(matrix);
}

}  // namespace tokspur
