// Weights in the order in which the kernels read them.
//
// A *panel* is as many rows as a vector has lanes. Each lane owns one row, so that no product needs
// a horizontal sum, and the panel's bytes are read once, front to back. A *cell* is 32 columns.
//
// A *strip* is the panels of 32 rows. A part is stored as [panel of the strip][strip], so that a
// thread that works through the strips reads several long streams at once: a core's prefetcher
// draws much more bandwidth for those than for one.
//
// A panel of floats is [column][lane], in the file's own type. A quantised panel is a series of
// blocks, in the terms of CodeLayout:
//
//   block:  scale[lane], offset[lane]                        16-bit floats
//           and for each of its cells:
//   cell:   scale[group][lane], offset[lane]                 bytes, where block != group
//           codes[bits][lane]                                32-bit words
//
// Offsets are left out where the layout has none. A row's 32 codes are eight *quads*, words of four
// consecutive codes with a byte each, and are squeezed into `bits` words as pack_quads() shows.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "backend/backend.h"
#include "base/numbers.h"

namespace tokspur::cpu {

inline constexpr uint32_t kCellColumns = 32;
inline constexpr uint32_t kCellQuads = kCellColumns / 4;
inline constexpr uint32_t kStripRows = kCellColumns;

// A word with `byte` in each of its four bytes.
constexpr uint32_t each_byte(uint32_t byte) { return byte * 0x01010101U; }

// The layouts for which kernels are compiled.
inline constexpr auto kCodeLayouts = std::to_array<CodeLayout>({
    // bits, zero, group, block, has_offsets, factor_type
    {8, 128, 32, 32, false, TensorType::f16},  // Q8_0
    {4, 8, 32, 32, false, TensorType::f16},    // Q4_0
    {4, 0, 32, 256, true, TensorType::f16},    // Q4_K
    {5, 0, 32, 256, true, TensorType::f16},    // Q5_K
    {6, 32, 16, 256, false, TensorType::f16},  // Q6_K
    {4, 0, 32, 32, true, TensorType::f16},     // MLX affine, from here on
    {4, 0, 64, 64, true, TensorType::f16},
    {4, 0, 128, 128, true, TensorType::f16},
    {4, 0, 32, 32, true, TensorType::bf16},
    {4, 0, 64, 64, true, TensorType::bf16},
    {4, 0, 128, 128, true, TensorType::bf16},
});
inline constexpr std::array kFloatTypes = {TensorType::f32, TensorType::f16, TensorType::bf16};

// One tensor's panels. The last strip is filled up with rows of zeros.
struct PackedPart {
  bool quantized = false;
  uint32_t format = 0;  // an index into kCodeLayouts if quantized, else into kFloatTypes
  uint32_t rows = 0;
  uint32_t cells = 0;  // in a row
  size_t panel_bytes = 0;
  std::byte* panels = nullptr;

  uint32_t strips() const { return divide_up(rows, kStripRows); }
  std::byte* panel(size_t strip, size_t place) const {
    return panels + (place * strips() + strip) * panel_bytes;
  }
};

class PackedMatrix final : public Matrix {
 public:
  // `rows` is what the matrix reports. Throws Error for a layout that has no kernel.
  static std::unique_ptr<Matrix> pack(Backend& backend, std::span<const Tensor> tensors,
                                      uint32_t rows, uint32_t lanes);

  PackedMatrix(uint32_t rows, std::vector<PackedPart> parts, std::unique_ptr<Buffer> buffer);

  std::span<const PackedPart> parts() const { return parts_; }

 private:
  std::vector<PackedPart> parts_;
  std::unique_ptr<Buffer> buffer_;
};

}  // namespace tokspur::cpu
