#include "backend/gpu/tile_packing.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "base/numbers.h"

namespace tokspur {
namespace {

template <class T>
void put(std::byte* plane, uint32_t index, const T& value) {
  std::memcpy(plane + index * sizeof(T), &value, sizeof(T));
}

// Two values side by side. An array of them would be stored twice and then wait to be loaded.
uint16_t paired(uint8_t first, uint8_t second) { return first | second << 8; }
uint32_t paired(uint16_t first, uint16_t second) { return first | uint32_t{second} << 16; }

// Eight codes, one in each byte. The field (`mask` after `shift`) of an even column c goes to bit
// `spacing * c / 2`, and that of the odd column after it 16 bits higher.
uint32_t gather_pairs(uint64_t codes, uint32_t shift, uint32_t mask, uint32_t spacing) {
  const uint64_t in_every_pair = mask * uint64_t{0x0001000100010001};
  const auto squeeze = [&](uint64_t fields) {
    fields |= fields >> (16 - spacing);
    return static_cast<uint32_t>(fields | fields >> (32 - 2 * spacing)) & 0xffff;
  };
  return squeeze(codes >> shift & in_every_pair) | squeeze(codes >> (8 + shift) & in_every_pair)
                                                       << 16;
}

// gather_pairs(codes, 0, 15, 4) for a whole unit.
using Words = uint32_t __attribute__((vector_size(16)));
inline Words gather_nibbles(const uint8_t* codes) {
  const auto fours = [](const uint8_t* sixteen) {
    Words v;
    std::memcpy(&v, sixteen, sizeof v);
    v &= 0x0f0f0f0f;
    v |= v >> 12;
    return (v & 0xff) | (v & 0xff00) << 8;
  };
  const Words first = fours(codes);
  const Words second = fours(codes + 16);
  return __builtin_shufflevector(first, second, 0, 2, 4, 6) |
         __builtin_shufflevector(first, second, 1, 3, 5, 7) << 8;
}

// Groups and blocks are powers of two, and a division would take longer than the rest of a unit.
uint32_t divided(uint32_t column, uint32_t size) { return column >> std::countr_zero(size); }

// Codes of whole bytes keep their order, in planes of 16 bytes for each unit.
void pack_bytes(uint32_t bits, const void* codes, std::byte* tile, uint32_t unit) {
  for (size_t plane = 0; plane < bits / 4; ++plane) {
    std::memcpy(tile + 16 * (plane * kTileUnits + unit),
                static_cast<const std::byte*>(codes) + 16 * plane, 16);
  }
}

using UnitCodes = std::array<uint64_t, 4>;  // a byte for each column

// The field of `bits` bits after `shift`, as Planes from the `first`th on.
void pack_planes(const UnitCodes& codes, uint32_t shift, uint32_t bits, uint32_t first,
                 std::byte* tile, uint32_t unit) {
  std::array<uint32_t, 2> words{};
  for (uint32_t i = 0; i < 4; ++i) {
    const uint32_t at = 4 * i * bits;
    words[at / 16] |= gather_pairs(codes[i], shift, (1U << bits) - 1, bits) << at % 16;
  }
  for (uint32_t i = 0; i < bits; ++i) put(tile, (first + i) * kTileUnits + unit, words[i]);
}

void pack_codes(const WeightFormat& format, const uint8_t* codes, std::byte* tile, uint32_t unit) {
  if (format.bits == 8) return pack_bytes(8, codes, tile, unit);
  if (format.table) {
    std::array<uint8_t, kUnitColumns / 2> pairs{};
    for (size_t i = 0; i < pairs.size(); ++i) pairs[i] = codes[2 * i] | codes[2 * i + 1] << 4;
    return put(tile, unit, pairs);
  }
  UnitCodes slices;
  std::memcpy(slices.data(), codes, kUnitColumns);
  const uint32_t lower = format.bits < 4 ? 2 : 4;
  if (lower == 2) {
    pack_planes(slices, 0, 2, 0, tile, unit);
  } else {
    put(tile, unit, gather_nibbles(codes));
  }
  if (format.bits > lower) pack_planes(slices, lower, format.bits - lower, lower, tile, unit);
}

void pack_factors(const WeightCoding& coding, const CodeLayout& layout, const CodedRow& row,
                  uint32_t column, std::byte* tile, uint32_t unit) {
  const WeightFormat& format = *coding.format;
  const uint32_t group = divided(column, layout.group);
  const float scale = row.block_scales[divided(column, layout.block)];
  const float offset = row.block_offsets[divided(column, layout.block)];
  std::byte* groups = tile + format.groups_at;
  const uint32_t across = format.factors == kAffine && !coding.extended ? 2 : 4;
  const uint32_t line = unit / 4;
  const uint32_t column_group = unit % 4 * across / 4;
  const uint32_t at =
      format.stored_rows == kSlabRows
          ? (line / kTileRows * across + column_group) * kTileRows + line % kTileRows
          : line * across + column_group;
  if (format.factors == kScalePer32) {
    put(groups, at, float_to_f16(scale));
  } else if (format.factors == kAffine) {
    if (!coding.extended && unit % 2 == 1) return;  // the unit before it has put them
    const auto narrow = [&](float v) { return coding.halves ? float_to_f16(v) : float_to_bf16(v); };
    put(groups, at,
        std::array{narrow(scale), narrow(offset - static_cast<float>(layout.zero) * scale)});
  } else {
    const uint32_t later_group = divided(column + 16, layout.group);
    auto first = static_cast<uint8_t>(row.group_scales[group]);
    auto second = static_cast<uint8_t>(row.group_scales[later_group]);
    if (format.factors == kNestedAffine) second = row.group_offsets[group];
    if (format.factors == kNestedNibbles) {
      first |= row.group_offsets[group] << 4;
      second |= row.group_offsets[later_group] << 4;
    }
    put(groups, at, paired(first, second));
    if (unit % 4 == 0)
      put(tile + format.blocks_at, unit / 4, paired(float_to_f16(scale), float_to_f16(offset)));
  }
}

UnitCodes unit_codes(const CodedRow& row, uint32_t column) {
  UnitCodes codes;
  std::memcpy(codes.data(), &row.codes[column], kUnitColumns);
  return codes;
}

// kernels/float_weights.h describes this and the next.
void pack_fp4_unit(const WeightCoding& coding, const CodeLayout& layout, const CodedRow& row,
                   uint32_t column, std::byte* tile, uint32_t unit) {
  const UnitCodes codes = unit_codes(row, column);
  for (uint32_t i = 0; i < 4; ++i) {
    put(tile, 4 * unit + i,
        gather_pairs(codes[i], 0, 7, 3) | gather_pairs(codes[i], 3, 1, 1) << 12);
  }
  put(tile + coding.format->groups_at, unit,
      std::array{row.scale_bytes[divided(column, layout.group)],
                 row.scale_bytes[divided(column + 16, layout.group)]});
}

void pack_fp8_unit(const std::byte* values, std::byte* tile, uint32_t unit) {
  std::array<uint32_t, kUnitColumns / 4> words;
  std::memcpy(words.data(), values, kUnitColumns);
  for (uint32_t& word : words) {
    const uint32_t first = (word & 0xff) | (word & 0xff00) << 8;
    const uint32_t second = (word >> 16 & 0xff) | (word >> 8 & 0xff0000);
    word = (first & 0x007f007f) | (second & 0x007f007f) << 7 | (first & 0x00800080) << 7 |
           (second & 0x00800080) << 8;
  }
  pack_bytes(8, words.data(), tile, unit);
}

// kernels/grid_weights.h describes this.
void pack_grid_unit(const WeightCoding& coding, const CodeLayout& layout, const CodedRow& row,
                    uint32_t column, std::byte* tile, uint32_t unit) {
  pack_planes(unit_codes(row, column), 0, 1, 0, tile, unit);
  const uint16_t* points = &row.points[column / coding.grid->size];
  for (size_t plane = 1; plane < coding.format->bits; ++plane) {
    std::array<uint8_t, 4> lower;
    std::copy_n(points + 4 * (plane - 1), lower.size(), lower.begin());
    put(tile, plane * kTileUnits + unit, lower);
  }
  const int8_t* scales = &row.group_scales[divided(column, layout.group)];
  std::byte* groups = tile + coding.format->groups_at;
  uint32_t fields = 0;
  if (coding.extended) {
    for (uint32_t i = 0; i < 4; ++i) fields |= points[i] >> 8 << (8 + 2 * i);
    put(groups, unit, static_cast<uint16_t>(fields | scales[0] / 2 | scales[1] / 2 << 4));
  }
  if (unit % 4 != 0) return;
  put(tile + coding.format->blocks_at, unit / 4,
      float_to_f16(row.block_scales[divided(column, layout.block)]));
  if (coding.extended) return;
  for (uint32_t i = 0; i < 4; ++i) fields |= scales[i] / 2 << 4 * i;
  put(groups, unit / 4, static_cast<uint16_t>(fields));
}

// A row of a slab with affine factors, which is what most of a model in MLX's 4 bits is. Loading
// spends its time here, so nothing is decided for each unit.
template <uint16_t (*kNarrow)(float)>
void pack_affine_slab_row(const WeightCoding& coding, const CodeLayout& layout, const CodedRow& row,
                          uint32_t line, std::byte* slabs) {
  const size_t stride = coding.stored_bytes();
  const uint8_t* const codes = row.codes.data();
  const size_t units = row.codes.size() / kUnitColumns;
  for (uint32_t i = 0; i < units; ++i)
    put(slabs + i / 4 * stride, 4 * line + i % 4, gather_nibbles(codes + size_t{i} * kUnitColumns));

  const uint32_t shift = coding.extended ? 0 : 1;  // from units to stored factors
  const uint32_t block = layout.block;
  const float* const scales = row.block_scales.data();
  const float* const offsets = row.block_offsets.data();
  slabs += coding.format->groups_at;
  const uint32_t first = (line / kTileRows * 4 >> shift) * kTileRows + line % kTileRows;
  for (uint32_t i = 0; i < units; i += 1 + shift) {
    const uint32_t at = divided(i * kUnitColumns, block);
    put(slabs + i / 4 * stride, first + (i % 4 >> shift) * kTileRows,
        paired(kNarrow(scales[at]), kNarrow(offsets[at])));
  }
}

void pack_coded_unit(const WeightCoding& coding, const CodeLayout& layout, const CodedRow& row,
                     uint32_t column, std::byte* tile, uint32_t unit) {
  if (layout.byte_scales) return pack_fp4_unit(coding, layout, row, column, tile, unit);
  if (layout.grid != nullptr) return pack_grid_unit(coding, layout, row, column, tile, unit);
  pack_codes(*coding.format, &row.codes[column], tile, unit);
  pack_factors(coding, layout, row, column, tile, unit);
}

}  // namespace

void pack_tile_row(const WeightCoding& coding, std::span<const SourceRow> rows,
                   std::span<std::byte> tiles) {
  const WeightFormat& format = *coding.format;
  std::memset(tiles.data(), 0, tiles.size());
  CodedRow coded;
  for (uint32_t line = 0; line < rows.size(); ++line) {
    const Tensor& tensor = *rows[line].tensor;
    const auto for_each_unit = [&](const auto& pack) {
      for (uint32_t column = 0; column < tensor.columns; column += kUnitColumns) {
        pack(column, &tiles[size_t{column} / kTileColumns * coding.stored_bytes()],
             4 * line + column / kUnitColumns % 4);
      }
    };
    if (is_coded(tensor.type)) {
      const CodeLayout layout = code_layout(tensor);
      unpack_row(tensor, rows[line].row, coded);
      if (format.factors == kAffine && format.stored_rows == kSlabRows) {
        const auto pack = coding.halves ? pack_affine_slab_row<float_to_f16>
                                        : pack_affine_slab_row<float_to_bf16>;
        pack(coding, layout, coded, line, tiles.data());
        continue;
      }
      for_each_unit([&](uint32_t column, std::byte* tile, uint32_t unit) {
        pack_coded_unit(coding, layout, coded, column, tile, unit);
      });
    } else {
      const std::byte* stored = &tensor.data[rows[line].row * tensor.row_bytes()];
      for_each_unit([&](uint32_t column, std::byte* tile, uint32_t unit) {
        const std::byte* values = stored + size_t{column} / 8 * format.bits;
        if (format.factors == kFloatCodes) return pack_fp8_unit(values, tile, unit);
        pack_bytes(format.bits, values, tile, unit);
      });
    }
    if (format.factors == kFloatCodes && coding.extended) {
      // FP8's values, or NVFP4's scales and values, are read as halves.
      const float power = kE4m3PerHalf * (format.bits == 4 ? float{kFp4PerHalf} : 1);
      const float factor = tensor.row_factor(rows[line].row) * power;
      for (size_t at = 0; at < tiles.size(); at += coding.stored_bytes()) {
        put(&tiles[at + format.blocks_at], line, factor);
      }
    }
  }
}

std::vector<uint8_t> pack_grid(const PointGrid& grid) {
  std::vector<uint8_t> bytes;
  for (uint32_t point = 0; point < grid.points.size(); ++point) {
    for (uint32_t first = 0; first < grid.size; first += 4) {
      for (const uint32_t column : {0, 2, 1, 3})
        bytes.push_back(grid.magnitude(point, first + column));
    }
  }
  return bytes;
}

}  // namespace tokspur
