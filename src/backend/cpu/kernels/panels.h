// Readers of the panels that packed_matrix.h describes: all that the kernels know of formats.
//
// A reader unpacks one piece of its panel at a time into registers, where every token uses it:
//   block_pieces(part)               how many pieces a block has
//   open(part, panel)                starts at the panel's first piece
//   advance(piece)                   unpacks the next piece, which has this place in its block
//   add_products<n>(piece, x, sums)  adds the piece times each of n tokens' cells to their sums
//   write_lane(lane, out)            writes one row's weights of the piece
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
class CodedPanel {
  static constexpr CellFormat kFormat = kCellFormats[kIndex];
  static constexpr DotCodes kDot = dot_codes(kFormat);
  static constexpr bool kTwoLevels = kFormat.groups > 0;
  static constexpr size_t kGroups = std::max(kFormat.groups, 1U);
  static_assert(kGroups == 1 || (kGroups == 2 && !kFormat.has_offsets));

 public:
  using Cell = CodedCell;
  static constexpr uint32_t kPieceColumns = kCellColumns;

  static uint32_t block_pieces(const PackedPart& part) {
    return kTwoLevels || kFormat.has_offsets ? part.layout.block / kCellColumns : 1;
  }

  TOKSPUR_INLINE void open(const PackedPart& part, const std::byte* panel) {
    next_ = panel;
    layout_ = &part.layout;
    if constexpr (kFormat.has_levels) {
      Words levels;
      UNROLL for (size_t i = 0; i < kLanes; ++i) {
        levels[i] = load<uint32_t>(&(*layout_->levels)[i % 4 * 4]);
      }
      levels_ = dot_operand<8, 128>(levels ^ each_byte(128));
    }
  }

  static const Cell* cells_of(const Activations& in) { return in.coded; }

  TOKSPUR_INLINE void advance(uint32_t piece) {
    prefetch_ahead<(kFormat.bits + 1) * sizeof(Words)>(next_);
    if (piece == 0) {
      block_scale_ = take_factor();
      if constexpr (kFormat.has_offsets) block_offset_ = take_factor();
    }
    UNROLL for (Floats& scale : scales_) {
      scale = kTwoLevels ? block_scale_ * load_int8(take(1)) : block_scale_;
    }
    if constexpr (kFormat.has_offsets) {
      offset_ = kTwoLevels ? block_offset_ * load_uint8(take(1)) : block_offset_;
      dot_offset_ = kDot.zero == 0 ? offset_ : multiply_add(scales_[0], splat(kDot.zero), offset_);
    }
    codes_ = take(size_t{4} * kFormat.bits);
    // What dot() takes off the codes beyond their own zero is added to them, or else to the offset.
    constexpr uint32_t kRaise = kFormat.has_offsets ? 0 : each_byte(kDot.zero - kFormat.zero);
    UNROLL for (size_t quad = 0; quad < kCellQuads; ++quad) {
      const Words codes = unpack_quad<kFormat.bits>(codes_, quad);
      if constexpr (kFormat.has_levels) {
        operands_[quad] = look_up(levels_, codes);
      } else {
        operands_[quad] = dot_operand<kDot.bits, kDot.zero>(codes + kRaise);
      }
    }
  }

  template <size_t kTokens>
  TOKSPUR_INLINE void add_products(uint32_t /*piece*/, const Cell* x, Floats* sums) const {
    const auto dots = dot<kDot.bits, kDot.zero, kGroups, kTokens>(operands_.data(), x);
    UNROLL for (size_t t = 0; t < kTokens; ++t) {
      Floats sum = sums[t];
      if constexpr (kFormat.has_offsets) sum = multiply_add(dot_offset_, splat(x[t].sum), sum);
      if constexpr (kGroups == 1) {
        sums[t] = multiply_add(to_floats(dots[t]), scales_[0] * x[t].scale, sum);
      } else {
        const Floats first = to_floats(dots[t]) * scales_[0];
        const Floats both = multiply_add(to_floats(dots[kTokens + t]), scales_[1], first);
        sums[t] = multiply_add(both, splat(x[t].scale), sum);
      }
    }
  }

  TOKSPUR_INLINE void write_lane(uint32_t lane, float* out) const {
    for (size_t column = 0; column < kCellColumns; ++column) {
      const uint32_t quad = unpack_quad<kFormat.bits>(codes_, column / 4)[lane];
      const uint32_t code = quad >> (column % 4 * 8) & 255;
      const float level = kFormat.has_levels ? static_cast<float>((*layout_->levels)[code])
                                             : static_cast<float>(code) - kFormat.zero;
      out[column] = scales_[column * kGroups / kCellColumns][lane] * level;
      if constexpr (kFormat.has_offsets) out[column] += offset_[lane];
    }
  }

 private:
  TOKSPUR_INLINE const std::byte* take(size_t bytes_per_lane) {
    const std::byte* taken = next_;
    next_ += bytes_per_lane * kLanes;
    return taken;
  }

  // Only MLX's layouts have factors in BF16.
  TOKSPUR_INLINE Floats take_factor() {
    const bool bf16 =
        kFormat.has_offsets && !kTwoLevels && layout_->factor_type == TensorType::bf16;
    return bf16 ? load_bf16(take(2)) : load_f16(take(2));
  }

  Floats block_scale_{};
  Floats block_offset_{};
  std::array<Floats, kGroups> scales_{};
  Floats offset_{};
  Floats dot_offset_{};
  DotOperand<8> levels_{};
  std::array<DotOperand<kDot.bits>, kCellQuads> operands_{};
  const CodeLayout* layout_ = nullptr;
  const std::byte* codes_ = nullptr;
  const std::byte* next_ = nullptr;
};

template <size_t kIndex>
class FloatPanel {
  static constexpr TensorType kType = kFloatTypes[kIndex];
  static constexpr size_t kColumnBytes = size_t{kLanes} * (kType == TensorType::f32 ? 4 : 2);

 public:
  using Cell = FloatCell;
  static constexpr uint32_t kPieceColumns = 8;

  static uint32_t block_pieces(const PackedPart& /*part*/) { return kCellColumns / kPieceColumns; }

  TOKSPUR_INLINE void open(const PackedPart& /*part*/, const std::byte* panel) { next_ = panel; }

  static const Cell* cells_of(const Activations& in) { return in.floats; }

  TOKSPUR_INLINE void advance(uint32_t /*piece*/) {
    prefetch_ahead<kPieceColumns * kColumnBytes>(next_);
    UNROLL for (Floats& column : columns_) {
      column = load_as<kType>(next_);
      next_ += kColumnBytes;
    }
  }

  // The piece is summed apart, so that a single token's pieces do not wait for each other.
  template <size_t kTokens>
  TOKSPUR_INLINE void add_products(uint32_t piece, const Cell* x, Floats* sums) const {
    std::array<Floats, kTokens> products;
    UNROLL for (size_t i = 0; i < kPieceColumns; ++i) {
      UNROLL for (size_t t = 0; t < kTokens; ++t) {
        const Floats value = splat(x[t][size_t{piece} * kPieceColumns + i]);
        products[t] = i == 0 ? columns_[0] * value : multiply_add(columns_[i], value, products[t]);
      }
    }
    UNROLL for (size_t t = 0; t < kTokens; ++t)
      sums[t] += products[t];
  }

  TOKSPUR_INLINE void write_lane(uint32_t lane, float* out) const {
    for (size_t i = 0; i < kPieceColumns; ++i) out[i] = columns_[i][lane];
  }

 private:
  std::array<Floats, kPieceColumns> columns_{};
  const std::byte* next_ = nullptr;
};

}  // namespace tokspur::cpu::TOKSPUR_ISA
