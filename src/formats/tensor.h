// A tensor as a file stores it, and the one form to which every quantised type unpacks.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tokspur {

enum class TensorType : uint8_t {
  f32,
  f16,
  bf16,
  q8_0,
  q4_0,
  q4_k,
  q5_k,
  q6_k,
  affine4,  // MLX: 4-bit codes with a scale and a bias per `affine.group` values
  affine3,
  affine5,
  affine6,
  affine8,
  q4_1,
  q5_0,
  q5_1,
  q3_k,
  iq4_nl,
  iq4_xs,
  iq3_s,
};

inline constexpr size_t kTensorTypes = static_cast<size_t>(TensorType::iq3_s) + 1;

std::string_view name_of(TensorType type);
bool is_quantized(TensorType type);
bool is_affine(TensorType type);  // one of MLX's, whose factors lie apart from its codes

// The unit in which a type is stored. A row is a whole number of them.
struct StorageBlock {
  uint32_t values = 0;
  uint32_t bytes = 0;
};

StorageBlock storage_block(TensorType type);

// A row-major matrix (a vector is one row) over bytes that someone else owns. The reader has
// checked that the spans have the sizes that the type and shape imply. They may be unaligned.
struct Tensor {
  std::string name;
  TensorType type = TensorType::f32;
  uint32_t rows = 0;
  uint32_t columns = 0;
  std::span<const std::byte> data;

  struct Affine {
    uint32_t group = 0;                         // 32, 64 or 128
    TensorType factor_type = TensorType::bf16;  // f16 or bf16
    std::span<const std::byte> scales;          // [rows][columns / group]
    std::span<const std::byte> biases;          // likewise
  } affine;

  size_t row_bytes() const;  // of `data`
  size_t bytes() const { return data.size() + affine.scales.size() + affine.biases.size(); }

  // A view of some of the rows, such as one expert's in a stack.
  Tensor row_range(uint32_t first, uint32_t count) const;
};

// The levels of IQ4_NL and IQ4_XS, and those of IQ3_S.
inline constexpr std::array<int8_t, 16> kIq4Levels = {-127, -104, -83, -65, -49, -35, -22, -10,
                                                      1,    13,   25,  38,  53,  69,  89,  113};
inline constexpr std::array<int8_t, 16> kOddLevels = {-15, -13, -11, -9, -7, -5, -3, -1,
                                                      1,   3,   5,   7,  9,  11, 13, 15};

// How a quantised type turns codes into weights. For column c, in block b = c / block and
// group g = c / group:
//
//   weight = block_scales[b] * group_scales[g] * (codes[c] - zero)
//          + block_offsets[b] * group_offsets[g]
//
// Where block == group there is one level of factors, and the group's factors are all 1. A type
// with a table has levels[codes[c]] in place of codes[c] - zero.
struct CodeLayout {
  uint32_t bits = 0;  // codes are below 2^bits
  uint32_t zero = 0;
  uint32_t group = 0;
  uint32_t block = 0;
  bool has_offsets = false;                        // if not, block_offsets are all 0
  TensorType factor_type = TensorType::f16;        // holds block_scales and block_offsets exactly
  const std::array<int8_t, 16>* levels = nullptr;  // for 4-bit codes, without offsets

  bool operator==(const CodeLayout&) const = default;
};

CodeLayout code_layout(const Tensor& quantized);

// One row in the terms of CodeLayout. Reuse it from row to row, to keep its allocations.
struct CodedRow {
  std::vector<uint8_t> codes;
  std::vector<float> block_scales;
  std::vector<float> block_offsets;
  std::vector<int8_t> group_scales;
  std::vector<uint8_t> group_offsets;
};

// Lossless: back ends repack from this, and so need not know any file's block layout.
void unpack_row(const Tensor& quantized, uint32_t row, CodedRow& out);

// The weights of one row, of any type. `out` has tensor.columns values.
void dequantize_row(const Tensor& tensor, uint32_t row, std::span<float> out);

}  // namespace tokspur
