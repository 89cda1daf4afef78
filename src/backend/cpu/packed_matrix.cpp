#include "backend/cpu/packed_matrix.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "base/error.h"
#include "base/format.h"
#include "base/numbers.h"
#include "base/parallel.h"

namespace tokspur::cpu {
namespace {

static_assert(std::endian::native == std::endian::little);

using Quads = std::array<uint32_t, kCellQuads>;

// Squeezes a cell's quads into the first kBits words. unpack_quad() is the inverse.
template <uint32_t kBits>
Quads pack_quads(const Quads& quads) {
  Quads words{};
  if constexpr (kBits == 3) {
    // Two quads make one of six bits.
    for (size_t i = 0; i < 4; ++i) words[i] = quads[2 * i] | quads[2 * i + 1] << 3;
    return pack_quads<6>(words);
  } else if constexpr (kBits == 6) {
    // Every fourth quad is spread over the top two bits of the three before it.
#pragma GCC unroll 6
    for (size_t i = 0; i < 6; ++i) {
      const uint32_t spread = quads[i / 3 * 4 + 3] >> (i % 3 * 2) & each_byte(3);
      words[i] = quads[i / 3 * 4 + i % 3] | spread << 6;
    }
  } else if constexpr (kBits < 6) {
    // Two quads share a word as nibbles, and a fifth word collects the fifth bits.
#pragma GCC unroll 8
    for (size_t i = 0; i < kCellQuads; ++i) {
      words[i / 2] |= (quads[i] & each_byte(15)) << (i % 2 * 4);
      words[4] |= (quads[i] >> 4 & each_byte(1)) << i;
    }
  }
  return kBits == 8 ? quads : words;
}

// Writes one row's values into a panel, where each is followed by those of the other lanes.
class LaneWriter {
 public:
  LaneWriter(const PackedPart& part, uint32_t row, uint32_t lanes)
      : next_(part.panel(row / kStripRows, row % kStripRows / lanes)),
        lane_(row % lanes),
        lanes_(lanes) {}

  template <class T>
  void put(T value) {
    std::memcpy(next_ + lane_ * sizeof value, &value, sizeof value);
    next_ += lanes_ * sizeof value;
  }

 private:
  std::byte* next_;
  size_t lane_;
  size_t lanes_;
};

template <uint32_t kBits>
void pack_coded_row(const CodedRow& row, const CodeLayout& layout, LaneWriter out) {
  const auto narrow = layout.factor_type == TensorType::f16 ? float_to_f16 : float_to_bf16;
  const bool two_levels = layout.block != layout.group;
  const uint8_t* codes = row.codes.data();
  size_t group = 0;
  for (size_t block = 0; block < row.codes.size() / layout.block; ++block) {
    out.put(narrow(row.block_scales[block]));
    if (layout.has_offsets) out.put(narrow(row.block_offsets[block]));
    for (uint32_t column = 0; column < layout.block; column += kCellColumns) {
      for (uint32_t done = 0; two_levels && done < kCellColumns; done += layout.group, ++group) {
        out.put(row.group_scales[group]);
        if (layout.has_offsets) out.put(row.group_offsets[group]);
      }
      Quads quads;
      std::memcpy(quads.data(), codes, kCellColumns);
      codes += kCellColumns;
      const Quads words = pack_quads<kBits>(quads);
#pragma GCC unroll 8
      for (uint32_t i = 0; i < kBits; ++i) out.put(words[i]);
    }
  }
}

template <class Bits>
void pack_float_row(const Tensor& tensor, uint32_t row, LaneWriter out) {
  const std::byte* values = tensor.data.data() + sizeof(Bits) * row * tensor.columns;
  for (size_t column = 0; column < tensor.columns; ++column) {
    Bits value = 0;
    std::memcpy(&value, values + column * sizeof value, sizeof value);
    out.put(value);
  }
}

void pack_row(const Tensor& tensor, uint32_t row, const PackedPart& part, CodedRow& coded,
              LaneWriter out) {
  if (part.quantized()) {
    unpack_row(tensor, row, coded);
    switch (part.layout.bits) {
      case 3:
        return pack_coded_row<3>(coded, part.layout, out);
      case 4:
        return pack_coded_row<4>(coded, part.layout, out);
      case 5:
        return pack_coded_row<5>(coded, part.layout, out);
      case 6:
        return pack_coded_row<6>(coded, part.layout, out);
      default:
        return pack_coded_row<8>(coded, part.layout, out);
    }
  } else if (tensor.type == TensorType::f32) {
    pack_float_row<uint32_t>(tensor, row, out);
  } else {
    pack_float_row<uint16_t>(tensor, row, out);
  }
}

// Fills the part from the first of `tensors`, and returns the others.
std::span<const Tensor> pack_part(std::span<const Tensor> tensors, const PackedPart& part,
                                  uint32_t lanes) {
  constexpr uint32_t kTaskRows = 128;
  std::vector<uint32_t> starts = {0};
  while (starts.back() < part.rows)
    starts.push_back(starts.back() + tensors[starts.size() - 1].rows);
  parallel_for(divide_up(part.rows, kTaskRows), [&](size_t task) {
    CodedRow coded;
    const auto first = static_cast<uint32_t>(task * kTaskRows);
    for (uint32_t row = first; row < std::min(first + kTaskRows, part.rows); ++row) {
      const size_t i = std::upper_bound(starts.begin(), starts.end(), row) - starts.begin() - 1;
      pack_row(tensors[i], row - starts[i], part, coded, LaneWriter(part, row, lanes));
    }
  });
  return tensors.subspan(starts.size() - 1);
}

size_t coded_row_bytes(const CodeLayout& layout, size_t columns) {
  const size_t groups = layout.block == layout.group ? 0 : columns / layout.group;
  const size_t scale_bytes = columns / layout.block * sizeof(uint16_t) + groups;
  return columns * layout.bits / 8 + scale_bytes * (layout.has_offsets ? 2 : 1);
}

template <class Formats>
uint32_t format_index(const Formats& formats, const typename Formats::value_type& format,
                      const Tensor& tensor) {
  const auto found = std::find(formats.begin(), formats.end(), format);
  if (found == formats.end()) {
    throw Error(formatted("{}: the CPU has no kernel for this kind of {}", tensor.name,
                          name_of(tensor.type)));
  }
  return static_cast<uint32_t>(found - formats.begin());
}

CellFormat cell_format(const CodeLayout& layout) {
  return {layout.bits, layout.zero, layout.block == layout.group ? 0 : kCellColumns / layout.group,
          layout.has_offsets, layout.levels != nullptr};
}

// A part of the tensor's type, with no rows yet.
PackedPart plan_part(const Tensor& tensor, uint32_t lanes) {
  PackedPart part{.cells = tensor.columns / kCellColumns};
  if (is_quantized(tensor.type)) {
    part.layout = code_layout(tensor);
    part.format = format_index(kCellFormats, cell_format(part.layout), tensor);
    part.panel_bytes = lanes * coded_row_bytes(part.layout, tensor.columns);
  } else {
    part.format = format_index(kFloatTypes, tensor.type, tensor);
    part.panel_bytes = size_t{lanes} * tensor.columns * (tensor.type == TensorType::f32 ? 4 : 2);
  }
  return part;
}

}  // namespace

std::unique_ptr<Matrix> PackedMatrix::pack(DeviceMemory& memory, std::span<const Tensor> tensors,
                                           uint32_t rows, uint32_t lanes) {
  TOKSPUR_ASSERT(!tensors.empty());
  std::vector<PackedPart> parts;
  uint32_t planned_rows = 0;
  for (const Tensor& tensor : tensors) {
    TOKSPUR_ASSERT(tensor.columns == tensors[0].columns && tensor.columns % kCellColumns == 0);
    const PackedPart next = plan_part(tensor, lanes);
    if (parts.empty() || planned_rows == rows || parts.back().format != next.format ||
        parts.back().layout != next.layout) {
      parts.push_back(next);
    }
    parts.back().rows += tensor.rows;
    planned_rows += tensor.rows;
  }
  std::vector<size_t> starts;
  size_t bytes = 0;
  for (PackedPart& part : parts) {
    part.stream_bytes = part.strips() * part.panel_bytes;
    starts.push_back(round_up(bytes, 64));
    bytes = starts.back() + kStripRows / lanes * part.stream_bytes;
  }
  std::unique_ptr<Buffer> buffer = memory.allocate(bytes, Use::weights);
  for (size_t i = 0; i < parts.size(); ++i) {
    parts[i].panels = buffer->all().address + starts[i];
    tensors = pack_part(tensors, parts[i], lanes);
  }
  return std::make_unique<PackedMatrix>(rows, std::move(parts), std::move(buffer));
}

PackedMatrix::PackedMatrix(uint32_t rows, std::vector<PackedPart> parts,
                           std::unique_ptr<Buffer> buffer)
    : Matrix(rows, parts[0].cells * kCellColumns, buffer->all().bytes),
      parts_(std::move(parts)),
      buffer_(std::move(buffer)) {}

}  // namespace tokspur::cpu
