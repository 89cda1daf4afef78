#include "backend/gpu/packed_matrix.h"

#include <algorithm>
#include <array>

#include "backend/gpu/tile_packing.h"
#include "base/error.h"
#include "base/numbers.h"
#include "base/parallel.h"

namespace tokspur {
namespace {

#define DESCRIBE_FORMAT(name, bits, factors, table)  \
  WeightFormat{#name,                                \
               bits,                                 \
               factors,                              \
               (table) != 0,                         \
               TileLayout<bits, factors>::rows,      \
               TileLayout<bits, factors>::groups_at, \
               TileLayout<bits, factors>::blocks_at, \
               TileLayout<bits, factors>::bytes,     \
               TileLayout<bits, factors>::extension_bytes},
constexpr std::array kWeightFormats = {WEIGHT_FORMATS(DESCRIBE_FORMAT)};
#undef DESCRIBE_FORMAT

// Packed on the host and uploaded at a time. It bounds what loading adds to resident memory.
constexpr size_t kStagingBytes = size_t{32} << 20;

Factors factors_for(const CodeLayout& layout) {
  if (layout.block != layout.group && layout.bits == 2) return kNestedNibbles;
  if (layout.block != layout.group) return layout.has_offsets ? kNestedAffine : kNestedScales;
  // Q5_0 is rare, and its zero can be an offset.
  return layout.has_offsets || layout.bits == 5 ? kAffine : kScalePer32;
}

WeightCoding coding_of(const Tensor& tensor) {
  WeightCoding coding{.halves = tensor.type == TensorType::f16};
  uint32_t bits = tensor.type == TensorType::f32 ? 32 : 16;
  Factors factors = kNoFactors;
  const CodeLayout layout = is_coded(tensor.type) ? code_layout(tensor) : CodeLayout();
  if (tensor.type == TensorType::f8_e4m3 || layout.byte_scales) {
    bits = layout.byte_scales ? 4 : 8;
    factors = kFloatCodes;
    const bool has_e4m3 = !layout.byte_scales || layout.factor_type == TensorType::f16;
    coding = {.halves = has_e4m3, .extended = has_e4m3};  // MXFP4 has no row factors
  } else if (layout.grid != nullptr) {
    bits = 1 + 8 / layout.grid->size;
    factors = kGridPoints;
    coding = {.extended = layout.group < kUnitColumns, .grid = layout.grid};
  } else if (is_coded(tensor.type)) {
    TOKSPUR_ASSERT(layout.levels != nullptr ||
                   layout.zero == (layout.has_offsets ? 0 : 1U << (layout.bits - 1)));
    bits = layout.bits;
    factors = factors_for(layout);
    coding = {.halves = layout.factor_type == TensorType::f16,
              .extended = factors == kAffine && layout.group == kUnitColumns,
              .levels = layout.levels};
  }
  coding.format = std::find_if(kWeightFormats.begin(), kWeightFormats.end(), [&](const auto& f) {
    return f.bits == bits && f.factors == factors && f.table == (coding.levels != nullptr);
  });
  TOKSPUR_ASSERT(coding.format != kWeightFormats.end());
  return coding;
}

WeightArgs weight_arguments(const WeightCoding& coding, uint32_t columns) {
  WeightArgs arguments{divide_up(columns, kTileColumns), coding.halves, coding.extended};
  for (uint32_t i = 0; coding.levels != nullptr && i < coding.levels->size(); ++i) {
    const uint32_t level = float_to_bf16((*coding.levels)[i]);
    arguments.levels.bfloats[i] = level;
    arguments.levels.low_bytes[i / 4] |= (level & 0xff) << 8 * (i % 4);
    arguments.levels.high_bytes[i / 4] |= (level >> 8) << 8 * (i % 4);
  }
  return arguments;
}

MatrixPart pack_part(DeviceMemory& memory, Device& device, std::span<const SourceRow> rows,
                     uint32_t result_rows) {
  const Tensor& first = *rows.front().tensor;
  TOKSPUR_ASSERT(first.columns % kUnitColumns == 0);
  const WeightCoding coding = coding_of(first);
  const uint32_t height = coding.format->stored_rows;
  const uint32_t down = divide_up(static_cast<uint32_t>(rows.size()), height);
  MatrixPart part{coding, weight_arguments(coding, first.columns), result_rows,
                  down * height / kTileRows};
  const size_t row_bytes = size_t{part.arguments.steps} * coding.stored_bytes();
  const std::vector<uint8_t> points =
      coding.grid != nullptr ? pack_grid(*coding.grid) : std::vector<uint8_t>();
  part.buffer = memory.allocate(down * row_bytes + points.size(), Use::weights);
  if (coding.grid != nullptr) {
    const Slice after_tiles = part.buffer->all().part(down * row_bytes, points.size());
    memory.upload(after_tiles, points.data());
    const auto address = reinterpret_cast<uint64_t>(after_tiles.address);
    part.arguments.grid = {{static_cast<uint32_t>(address), static_cast<uint32_t>(address >> 32)},
                           coding.grid->unit};
  }

  const size_t batch = std::clamp<size_t>(kStagingBytes / row_bytes, 1, down);
  for (size_t done = 0; done < down; done += batch) {
    const size_t count = std::min(batch, down - done);
    const auto pack = [&](std::span<std::byte> staging) {
      parallel_for(count, [&](size_t i) {
        const std::span<const SourceRow> rest = rows.subspan((done + i) * height);
        pack_tile_row(coding, rest.first(std::min<size_t>(rest.size(), height)),
                      staging.subspan(i * row_bytes, row_bytes));
      });
    };
    device.upload_filled(part.buffer->all().part(done * row_bytes, count * row_bytes), pack);
  }
  return part;
}

std::vector<MatrixPart> pack_stack(DeviceMemory& memory, Device& device,
                                   std::span<const Tensor> tensors) {
  std::vector<MatrixPart> parts;
  std::vector<SourceRow> rows;
  for (size_t i = 0; i < tensors.size(); ++i) {
    for (uint32_t row = 0; row < tensors[i].rows; ++row) rows.push_back({&tensors[i], row});
    if (i + 1 == tensors.size() || coding_of(tensors[i]) != coding_of(tensors[i + 1])) {
      parts.push_back(pack_part(memory, device, rows, static_cast<uint32_t>(rows.size())));
      rows.clear();
    }
  }
  return parts;
}

size_t total_bytes(const std::vector<MatrixPart>& parts) {
  size_t bytes = 0;
  for (const MatrixPart& part : parts) bytes += part.buffer->all().bytes;
  return bytes;
}

}  // namespace

std::string_view WeightCoding::slab_format() const {
  if (format->bits != 4 || format->table) return {};
#define MATCH_FORMAT(name, kind, group, in_halves)                                          \
  if (format->factors == (kind) && slab_group() == (group) && halves == ((in_halves) != 0)) \
    return #name;
  SLAB_FORMATS(MATCH_FORMAT)
#undef MATCH_FORMAT
  return {};
}

PackedMatrix::PackedMatrix(uint32_t rows, uint32_t columns, std::vector<MatrixPart> parts)
    : Matrix(rows, columns, total_bytes(parts)), parts_(std::move(parts)) {}

std::unique_ptr<PackedMatrix> PackedMatrix::stack(DeviceMemory& memory, Device& device,
                                                  std::span<const Tensor> tensors) {
  uint32_t rows = 0;
  for (const Tensor& tensor : tensors) rows += tensor.rows;
  return std::make_unique<PackedMatrix>(rows, tensors.front().columns,
                                        pack_stack(memory, device, tensors));
}

std::unique_ptr<PackedMatrix> PackedMatrix::gate_up(DeviceMemory& memory, Device& device,
                                                    std::span<const Tensor> tensors) {
  const uint32_t count = tensors.size() / 2;
  const uint32_t width = tensors.front().rows;
  TOKSPUR_ASSERT(width % kUnitColumns == 0);  // they are the columns of the down matrix
  std::vector<MatrixPart> parts;
  if (coding_of(tensors.front()) == coding_of(tensors.back())) {
    std::vector<SourceRow> rows;
    rows.reserve(size_t{2} * count * width);
    for (uint32_t i = 0; i < 2 * count * width; ++i) {
      const uint32_t row = i / kTileRows * 8 + i % 8;
      rows.push_back({&tensors[i / 8 % 2 * count + row / width], row % width});
    }
    parts.push_back(pack_part(memory, device, rows, count * width));
  } else {
    parts = pack_stack(memory, device, tensors);
  }
  return std::make_unique<PackedMatrix>(count * width, tensors.front().columns, std::move(parts));
}

}  // namespace tokspur
