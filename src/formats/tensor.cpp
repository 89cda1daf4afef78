#include "formats/tensor.h"

#include <array>
#include <bit>
#include <cstring>

#include "base/error.h"
#include "base/numbers.h"

namespace tokspur {
namespace {

static_assert(std::endian::native == std::endian::little, "model files are little-endian");

struct TypeFacts {
  std::string_view name;
  StorageBlock storage;
  CodeLayout layout;
};

const TypeFacts& facts_of(TensorType type) {
  static constexpr std::array<TypeFacts, 9> kFacts = {{
      {"F32", {1, 4}, {}},
      {"F16", {1, 2}, {}},
      {"BF16", {1, 2}, {}},
      {"Q8_0", {32, 34}, {.bits = 8, .zero = 128, .group = 32, .block = 32}},
      {"Q4_0", {32, 18}, {.bits = 4, .zero = 8, .group = 32, .block = 32}},
      {"Q4_K", {256, 144}, {.bits = 4, .group = 32, .block = 256, .has_offsets = true}},
      {"Q5_K", {256, 176}, {.bits = 5, .group = 32, .block = 256, .has_offsets = true}},
      {"Q6_K", {256, 210}, {.bits = 6, .zero = 32, .group = 16, .block = 256}},
      {"affine4", {32, 16}, {.bits = 4, .has_offsets = true}},
  }};
  return kFacts[static_cast<size_t>(type)];
}

float half_at(const void* address, TensorType type = TensorType::f16) {
  uint16_t bits = 0;
  std::memcpy(&bits, address, sizeof bits);
  return type == TensorType::bf16 ? bf16_to_float(bits) : f16_to_float(bits);
}

// Each of these turns one StorageBlock into codes. Constant trip counts and __restrict let the
// compiler vectorise them.

void q8_0_codes(const uint8_t* __restrict block, uint8_t* __restrict codes) {
  for (size_t i = 0; i < 32; ++i) codes[i] = block[2 + i] ^ 0x80;
}

void q4_0_codes(const uint8_t* __restrict block, uint8_t* __restrict codes) {
  for (size_t i = 0; i < 16; ++i) {
    codes[i] = block[2 + i] & 15;
    codes[16 + i] = block[2 + i] >> 4;
  }
}

void affine4_codes(const uint8_t* __restrict block, uint8_t* __restrict codes) {
  for (size_t i = 0; i < 16; ++i) {
    codes[2 * i] = block[i] & 15;
    codes[2 * i + 1] = block[i] >> 4;
  }
}

void k_nibbles(const uint8_t* __restrict nibbles, uint8_t* __restrict codes) {
  for (size_t pair = 0; pair < 4; ++pair, nibbles += 32, codes += 64) {
    for (size_t i = 0; i < 32; ++i) {
      codes[i] = nibbles[i] & 15;
      codes[32 + i] = nibbles[i] >> 4;
    }
  }
}

void q4_k_codes(const uint8_t* block, uint8_t* codes) { k_nibbles(block + 16, codes); }

void q5_k_codes(const uint8_t* __restrict block, uint8_t* __restrict codes) {
  k_nibbles(block + 48, codes);
  for (size_t group = 0; group < 8; ++group, codes += 32) {
    const auto bit = static_cast<uint8_t>(1U << group);
    for (size_t i = 0; i < 32; ++i) codes[i] |= (block[16 + i] & bit) != 0 ? 16 : 0;
  }
}

void q6_k_codes(const uint8_t* __restrict block, uint8_t* __restrict codes) {
  for (size_t half = 0; half < 2; ++half, codes += 128) {
    const uint8_t* low = block + 64 * half;
    const uint8_t* high = block + 128 + 32 * half;
    for (size_t i = 0; i < 32; ++i) {
      codes[i] = (low[i] & 15) | (high[i] << 4 & 48);
      codes[32 + i] = (low[32 + i] & 15) | (high[i] << 2 & 48);
      codes[64 + i] = low[i] >> 4 | (high[i] & 48);
      codes[96 + i] = low[32 + i] >> 4 | (high[i] >> 2 & 48);
    }
  }
}

// Q4_K and Q5_K begin with two halves, then eight 6-bit scales and eight 6-bit offsets in 12 bytes.
void k_factors(const uint8_t* block, size_t index, CodedRow& out) {
  out.block_scales[index] = half_at(block);
  out.block_offsets[index] = -half_at(block + 2);
  const uint8_t* packed = block + 4;
  int8_t* scales = &out.group_scales[8 * index];
  uint8_t* offsets = &out.group_offsets[8 * index];
  for (size_t i = 0; i < 4; ++i) {
    scales[i] = static_cast<int8_t>(packed[i] & 63);
    offsets[i] = packed[4 + i] & 63;
    scales[4 + i] = static_cast<int8_t>((packed[8 + i] & 15) | (packed[i] >> 2 & 48));
    offsets[4 + i] = packed[8 + i] >> 4 | (packed[4 + i] >> 2 & 48);
  }
}

void q6_k_factors(const uint8_t* block, size_t index, CodedRow& out) {
  out.block_scales[index] = half_at(block + 208);
  std::memcpy(&out.group_scales[16 * index], block + 192, 16);
}

void leading_scale(const uint8_t* block, size_t index, CodedRow& out) {
  out.block_scales[index] = half_at(block);
}

void no_factors(const uint8_t* /*block*/, size_t /*index*/, CodedRow& /*out*/) {}

template <auto ReadCodes, auto ReadFactors>
void unpack_blocks(const Tensor& tensor, uint32_t row, CodedRow& out) {
  const StorageBlock storage = storage_block(tensor.type);
  const auto* block = reinterpret_cast<const uint8_t*>(&tensor.data[row * tensor.row_bytes()]);
  uint8_t* codes = out.codes.data();
  const size_t blocks = tensor.columns / storage.values;
  for (size_t i = 0; i < blocks; ++i, block += storage.bytes, codes += storage.values) {
    ReadCodes(block, codes);
    ReadFactors(block, i, out);
  }
}

void unpack_affine(const Tensor& tensor, uint32_t row, CodedRow& out) {
  unpack_blocks<affine4_codes, no_factors>(tensor, row, out);
  const Tensor::Affine& affine = tensor.affine;
  const size_t groups = out.block_scales.size();
  for (size_t i = 0; i < groups; ++i) {
    out.block_scales[i] = half_at(&affine.scales[2 * (row * groups + i)], affine.factor_type);
    out.block_offsets[i] = half_at(&affine.biases[2 * (row * groups + i)], affine.factor_type);
  }
}

void apply_factors(const uint8_t* __restrict codes, int zero, float scale, float offset,
                   float* __restrict out) {
  for (size_t i = 0; i < 16; ++i) out[i] = scale * static_cast<float>(codes[i] - zero) + offset;
}

}  // namespace

std::string_view name_of(TensorType type) { return facts_of(type).name; }

bool is_quantized(TensorType type) { return facts_of(type).layout.bits != 0; }

StorageBlock storage_block(TensorType type) { return facts_of(type).storage; }

size_t Tensor::row_bytes() const {
  const StorageBlock storage = storage_block(type);
  return size_t{columns} / storage.values * storage.bytes;
}

CodeLayout code_layout(const Tensor& quantized) {
  TOKSPUR_ASSERT(is_quantized(quantized.type));
  CodeLayout layout = facts_of(quantized.type).layout;
  if (quantized.type == TensorType::affine4) {
    layout.group = layout.block = quantized.affine.group;
    layout.factor_type = quantized.affine.factor_type;
  }
  return layout;
}

void unpack_row(const Tensor& quantized, uint32_t row, CodedRow& out) {
  TOKSPUR_ASSERT(row < quantized.rows);
  const CodeLayout layout = code_layout(quantized);
  out.codes.resize(quantized.columns);
  out.block_scales.resize(quantized.columns / layout.block);
  out.block_offsets.assign(quantized.columns / layout.block, 0);
  out.group_scales.assign(quantized.columns / layout.group, 1);
  out.group_offsets.assign(quantized.columns / layout.group, 1);
  switch (quantized.type) {
    case TensorType::q8_0:
      return unpack_blocks<q8_0_codes, leading_scale>(quantized, row, out);
    case TensorType::q4_0:
      return unpack_blocks<q4_0_codes, leading_scale>(quantized, row, out);
    case TensorType::q4_k:
      return unpack_blocks<q4_k_codes, k_factors>(quantized, row, out);
    case TensorType::q5_k:
      return unpack_blocks<q5_k_codes, k_factors>(quantized, row, out);
    case TensorType::q6_k:
      return unpack_blocks<q6_k_codes, q6_k_factors>(quantized, row, out);
    default:
      return unpack_affine(quantized, row, out);
  }
}

void dequantize_row(const Tensor& tensor, uint32_t row, std::span<float> out) {
  TOKSPUR_ASSERT(row < tensor.rows && out.size() == tensor.columns);
  const std::byte* stored = &tensor.data[row * tensor.row_bytes()];
  if (tensor.type == TensorType::f32) {
    std::memcpy(out.data(), stored, out.size_bytes());
  } else if (tensor.type == TensorType::f16) {
    for (size_t i = 0; i < out.size(); ++i) out[i] = half_at(stored + 2 * i, TensorType::f16);
  } else if (tensor.type == TensorType::bf16) {
    for (size_t i = 0; i < out.size(); ++i) out[i] = half_at(stored + 2 * i, TensorType::bf16);
  } else {
    thread_local CodedRow coded;
    unpack_row(tensor, row, coded);
    const CodeLayout layout = code_layout(tensor);
    for (uint32_t column = 0; column < tensor.columns; column += 16) {  // the smallest group
      const uint32_t block = column / layout.block;
      const uint32_t group = column / layout.group;
      apply_factors(&coded.codes[column], static_cast<int>(layout.zero),
                    coded.block_scales[block] * static_cast<float>(coded.group_scales[group]),
                    coded.block_offsets[block] * static_cast<float>(coded.group_offsets[group]),
                    &out[column]);
    }
  }
}

}  // namespace tokspur
