// Readers of the panels that packed_matrix.h describes: all that the kernels know of formats.
//
// A panel is a series of blocks, and a block is its factors and then its *pieces*. A reader unpacks
// one piece at a time into registers, where every token uses it:
//   factors(bytes)                         unpacks a block's kFactorBytes
//   piece(factors, bytes)                  unpacks kPieceBytes
//   add_products<n>(piece, index, x, sums) adds the block's `index`th piece times each of n tokens'
//                                          cells to their sums, which lie kCellVectors apart
//   write_lane(piece, lane, out)           writes one row's weights of the piece
#pragma once

#include "backend/cpu/kernels/vectors.h"

namespace tokspur::cpu::TOKSPUR_ISA {

// Each stream is asked for this far ahead: 20% faster on Zen 3 than leaving it to the hardware.
inline constexpr size_t kPrefetchBytes = 1024;

template <size_t kBytes>
TOKSPUR_INLINE void prefetch_ahead(const std::byte* reading) {
  UNROLL for (size_t line = 0; line < kBytes; line += 64) {
    __builtin_prefetch(reading + kPrefetchBytes + line);
  }
}

template <TensorType kType>
TOKSPUR_INLINE Floats load_as(const void* from) {
  if constexpr (kType == TensorType::f16) return load_f16(from);
  if constexpr (kType == TensorType::bf16) return load_bf16(from);
  return load(from);
}

// The inverse of pack_quads(), in every lane.
template <uint32_t kBits>
TOKSPUR_INLINE Words unpack_quad(const std::byte* words, size_t quad) {
  constexpr size_t kStep = sizeof(Words);
  if constexpr (kBits == 8) return load<Words>(words + quad * kStep);
  if constexpr (kBits == 3) {
    if (quad < 6) return load<Words>(words + quad / 2 * kStep) >> (quad % 2 * 3) & each_byte(7);
    return unpack_quad<6>(words, 3) >> (quad % 2 * 3) & each_byte(7);
  }
  if constexpr (kBits == 6) {
    words += quad / 4 * 3 * kStep;
    if (quad % 4 < 3) return load<Words>(words + quad % 4 * kStep) & each_byte(0x3f);
    return (load<Words>(words) >> 6 & each_byte(0x03)) |
           (load<Words>(words + kStep) >> 4 & each_byte(0x0c)) |
           (load<Words>(words + 2 * kStep) >> 2 & each_byte(0x30));
  }
  const Words nibbles = load<Words>(words + quad / 2 * kStep) >> (quad % 2 * 4) & each_byte(15);
  if constexpr (kBits == 4) return nibbles;
  const auto fifths = load<Words>(words + 4 * kStep);
  return nibbles | ((quad < 4 ? fifths << (4 - quad) : fifths >> (quad - 4)) & each_byte(16));
}

// The codes that dot() multiplies: of 4 or 5 bits from 0, or of 4, 6 or 8 around their middle.
struct DotCodes {
  uint32_t bits;
  uint32_t zero;
};

constexpr DotCodes dot_codes(CellFormat format) {
  if (format.has_levels || format.bits == 8) return {8, 128};
  if (format.bits == 4 || (format.bits < 6 && format.zero == 0)) {
    return {std::max(format.bits, 4U), format.zero};
  }
  return {6, 32};
}

template <size_t kIndex>
class CodedReader {
  static constexpr CellFormat kFormat = kCellFormats[kIndex];
  static constexpr DotCodes kDot = dot_codes(kFormat);
  static constexpr bool kTwoLevels = kFormat.groups > 0;
  static constexpr size_t kGroups = std::max(kFormat.groups, 1U);
  static constexpr size_t kFactorKinds = kFormat.has_offsets ? 2 : 1;
  static constexpr size_t kCodesAt = kFactorKinds * kFormat.groups * kLanes;
  static_assert(kGroups == 1 || (kGroups == 2 && !kFormat.has_offsets));

 public:
  using Cell = CodedCell;
  static constexpr uint32_t kPieceColumns = kCellColumns;
  static constexpr size_t kFactorBytes = kFactorKinds * kLanes * sizeof(uint16_t);
  static constexpr size_t kPieceBytes = kCodesAt + kFormat.bits * sizeof(Words);

  struct Factors {
    Floats scale;
    Floats offset;
  };

  struct Piece {
    std::array<Floats, kGroups> scales;
    Floats offset;
    Floats dot_offset;
    std::array<DotOperand<kDot.bits>, kCellQuads> operands;
    const std::byte* codes;
  };

  TOKSPUR_INLINE explicit CodedReader(const PackedPart& part) : layout_(part.layout) {
    if constexpr (kFormat.has_levels) {
      Words levels{};
      UNROLL for (size_t i = 0; i < kLanes; ++i) {
        levels[i] = load<uint32_t>(&(*layout_.levels)[i % 4 * 4]);
      }
      levels_ = dot_operand<8, 128>(levels ^ each_byte(128));
    }
  }

  static const Cell* cells_of(const Activations& in) { return in.coded; }

  uint32_t block_pieces() const {
    return kTwoLevels || kFormat.has_offsets ? layout_.block / kCellColumns : 1;
  }

  TOKSPUR_INLINE Factors factors(const std::byte* bytes) const {
    if constexpr (!kFormat.has_offsets) return {load_f16(bytes), Floats{}};
    const std::byte* offsets = bytes + kFactorBytes / 2;
    // Only MLX's layouts have factors in BF16.
    if (kTwoLevels || layout_.factor_type == TensorType::f16) {
      return {load_f16(bytes), load_f16(offsets)};
    }
    return {load_bf16(bytes), load_bf16(offsets)};
  }

  TOKSPUR_INLINE Piece piece(const Factors& block, const std::byte* bytes) const {
    prefetch_ahead<(kFormat.bits + 1) * sizeof(Words)>(bytes);
    Piece unpacked{.offset = block.offset, .codes = bytes + kCodesAt};
    UNROLL for (size_t group = 0; group < kGroups; ++group) {
      unpacked.scales[group] = block.scale;
      if constexpr (kTwoLevels) unpacked.scales[group] *= load_int8(bytes + group * kLanes);
    }
    if constexpr (kTwoLevels && kFormat.has_offsets) unpacked.offset *= load_uint8(bytes + kLanes);
    // What dot() takes off the codes beyond their own zero is added to the offset, or else to them.
    constexpr uint32_t kRaise = kFormat.has_offsets ? 0 : each_byte(kDot.zero - kFormat.zero);
    unpacked.dot_offset = kDot.zero == 0
                              ? unpacked.offset
                              : multiply_add(unpacked.scales[0], splat(kDot.zero), unpacked.offset);
    UNROLL for (size_t quad = 0; quad < kCellQuads; ++quad) {
      const Words codes = unpack_quad<kFormat.bits>(unpacked.codes, quad);
      if constexpr (kFormat.has_levels) {
        unpacked.operands[quad] = look_up(levels_, codes);
      } else {
        unpacked.operands[quad] = dot_operand<kDot.bits, kDot.zero>(codes + kRaise);
      }
    }
    return unpacked;
  }

  template <size_t kTokens>
  TOKSPUR_INLINE static void add_products(const Piece& piece, uint32_t /*index*/, const Cell* x,
                                          Floats* sums) {
    const auto dots = dot<kDot.bits, kDot.zero, kGroups, kTokens>(piece.operands.data(), x);
    UNROLL for (size_t t = 0; t < kTokens; ++t) {
      Floats sum = sums[t * kCellVectors];
      if constexpr (kFormat.has_offsets) sum = multiply_add(piece.dot_offset, splat(x[t].sum), sum);
      if constexpr (kGroups == 1) {
        sum = multiply_add(to_floats(dots[t]), piece.scales[0] * x[t].scale, sum);
      } else {
        const Floats first = to_floats(dots[t]) * piece.scales[0];
        const Floats both = multiply_add(to_floats(dots[kTokens + t]), piece.scales[1], first);
        sum = multiply_add(both, splat(x[t].scale), sum);
      }
      sums[t * kCellVectors] = sum;
    }
  }

  TOKSPUR_INLINE void write_lane(const Piece& piece, uint32_t lane, float* out) const {
    for (size_t column = 0; column < kCellColumns; ++column) {
      const uint32_t quad = unpack_quad<kFormat.bits>(piece.codes, column / 4)[lane];
      const uint32_t code = quad >> (column % 4 * 8) & 255;
      const float level = kFormat.has_levels ? static_cast<float>((*layout_.levels)[code])
                                             : static_cast<float>(code) - kFormat.zero;
      out[column] = piece.scales[column * kGroups / kCellColumns][lane] * level;
      if constexpr (kFormat.has_offsets) out[column] += piece.offset[lane];
    }
  }

 private:
  CodeLayout layout_;
  DotOperand<8> levels_{};
};

template <size_t kIndex>
class FloatReader {
  static constexpr TensorType kType = kFloatTypes[kIndex];
  static constexpr size_t kColumnBytes = size_t{kLanes} * (kType == TensorType::f32 ? 4 : 2);

 public:
  using Cell = FloatCell;
  static constexpr uint32_t kPieceColumns = 8;
  static constexpr size_t kFactorBytes = 0;
  static constexpr size_t kPieceBytes = kPieceColumns * kColumnBytes;

  struct Factors {};
  using Piece = std::array<Floats, kPieceColumns>;

  explicit FloatReader(const PackedPart& /*part*/) {}

  static const Cell* cells_of(const Activations& in) { return in.floats; }
  static uint32_t block_pieces() { return kCellColumns / kPieceColumns; }
  static Factors factors(const std::byte* /*bytes*/) { return {}; }

  TOKSPUR_INLINE static Piece piece(Factors /*block*/, const std::byte* bytes) {
    prefetch_ahead<kPieceBytes>(bytes);
    Piece columns;
    UNROLL for (size_t i = 0; i < kPieceColumns; ++i) {
      columns[i] = load_as<kType>(bytes + i * kColumnBytes);
    }
    return columns;
  }

  // The piece is summed apart, so that a single token's pieces do not wait for each other.
  template <size_t kTokens>
  TOKSPUR_INLINE static void add_products(const Piece& piece, uint32_t index, const Cell* x,
                                          Floats* sums) {
    std::array<Floats, kTokens> products;
    UNROLL for (size_t i = 0; i < kPieceColumns; ++i) {
      UNROLL for (size_t t = 0; t < kTokens; ++t) {
        const Floats value = splat(x[t][size_t{index} * kPieceColumns + i]);
        products[t] = i == 0 ? piece[0] * value : multiply_add(piece[i], value, products[t]);
      }
    }
    UNROLL for (size_t t = 0; t < kTokens; ++t)
      sums[t * kCellVectors] += products[t];
  }

  TOKSPUR_INLINE static void write_lane(const Piece& piece, uint32_t lane, float* out) {
    for (size_t i = 0; i < kPieceColumns; ++i) out[i] = piece[i][lane];
  }
};

}  // namespace tokspur::cpu::TOKSPUR_ISA
