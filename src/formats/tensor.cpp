#include "formats/tensor.h"

#include <array>

#include "base/error.h"

namespace tokspur {
namespace {

struct TypeFacts {
  std::string_view name;
  StorageBlock storage;
  CodeLayout layout;
};

const TypeFacts& facts_of(TensorType type) {
  static constexpr std::array<TypeFacts, kTensorTypes> kFacts = {{
      {"F32", {1, 4}, {}},
      {"F16", {1, 2}, {}},
      {"BF16", {1, 2}, {}},
      {"Q8_0", {32, 34}, {.bits = 8, .zero = 128, .group = 32, .block = 32}},
      {"Q4_0", {32, 18}, {.bits = 4, .zero = 8, .group = 32, .block = 32}},
      {"Q4_K", {256, 144}, {.bits = 4, .group = 32, .block = 256, .has_offsets = true}},
      {"Q5_K", {256, 176}, {.bits = 5, .group = 32, .block = 256, .has_offsets = true}},
      {"Q6_K", {256, 210}, {.bits = 6, .zero = 32, .group = 16, .block = 256}},
      {"affine4", {32, 16}, {.bits = 4, .has_offsets = true}},
      {"affine3", {32, 12}, {.bits = 3, .has_offsets = true}},
      {"affine5", {32, 20}, {.bits = 5, .has_offsets = true}},
      {"affine6", {32, 24}, {.bits = 6, .has_offsets = true}},
      {"affine8", {32, 32}, {.bits = 8, .has_offsets = true}},
      {"Q4_1", {32, 20}, {.bits = 4, .group = 32, .block = 32, .has_offsets = true}},
      {"Q5_0", {32, 22}, {.bits = 5, .zero = 16, .group = 32, .block = 32}},
      {"Q5_1", {32, 24}, {.bits = 5, .group = 32, .block = 32, .has_offsets = true}},
      {"Q3_K", {256, 110}, {.bits = 3, .zero = 4, .group = 16, .block = 256}},
      {"IQ4_NL", {32, 18}, {.bits = 4, .group = 32, .block = 32, .levels = &kIq4Levels}},
      {"IQ4_XS", {256, 136}, {.bits = 4, .group = 32, .block = 256, .levels = &kIq4Levels}},
      {"IQ3_S", {256, 110}, {.bits = 4, .group = 32, .block = 256, .levels = &kOddLevels}},
  }};
  return kFacts[static_cast<size_t>(type)];
}

}  // namespace

std::string_view name_of(TensorType type) { return facts_of(type).name; }

bool is_quantized(TensorType type) { return facts_of(type).layout.bits != 0; }

bool is_affine(TensorType type) { return is_quantized(type) && facts_of(type).layout.group == 0; }

StorageBlock storage_block(TensorType type) { return facts_of(type).storage; }

size_t Tensor::row_bytes() const {
  const StorageBlock storage = storage_block(type);
  return size_t{columns} / storage.values * storage.bytes;
}

Tensor Tensor::row_range(uint32_t first, uint32_t count) const {
  TOKSPUR_ASSERT(first <= rows && count <= rows - first);
  Tensor part = *this;
  part.rows = count;
  part.data = data.subspan(first * row_bytes(), count * row_bytes());
  if (is_affine(type)) {
    const size_t factor_bytes = sizeof(uint16_t) * (columns / affine.group);
    part.affine.scales = affine.scales.subspan(first * factor_bytes, count * factor_bytes);
    part.affine.biases = affine.biases.subspan(first * factor_bytes, count * factor_bytes);
  }
  return part;
}

CodeLayout code_layout(const Tensor& quantized) {
  TOKSPUR_ASSERT(is_quantized(quantized.type));
  CodeLayout layout = facts_of(quantized.type).layout;
  if (is_affine(quantized.type)) {
    layout.group = layout.block = quantized.affine.group;
    layout.factor_type = quantized.affine.factor_type;
  }
  return layout;
}

}  // namespace tokspur
