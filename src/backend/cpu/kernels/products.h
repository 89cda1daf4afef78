// Matrices times activations. Each output adds up its pieces from the first column to the last,
// whatever the number of tokens.
#pragma once

#include "backend/cpu/kernels/activations.h"
#include "backend/cpu/kernels/panels.h"

namespace tokspur::cpu::TOKSPUR_ISA {

using PanelSums = std::array<Floats, kTileTokens>;
using StripSums = std::array<PanelSums, kCellVectors>;

// With kOneToken the sum stays in a register; the arithmetic is the same.
template <class Panel, bool kOneToken>
void multiply_panel(const std::byte* bytes, const Activations& in, uint32_t tile, PanelSums& sums) {
  const size_t tokens = kOneToken ? 1 : in.tile_tokens(tile);
  const typename Panel::Cell* x = Panel::cells_of(in) + in.tile_start(tile);
  const typename Panel::Cell* const end = x + tokens * in.cells;
  Panel panel(bytes);
  Floats only_sum{};
  std::fill_n(sums.begin(), tokens, Floats{});
  while (x != end) {
    for (uint32_t piece = 0; piece < Panel::kBlockColumns / Panel::kPieceColumns; ++piece) {
      panel.advance(piece);
      if constexpr (kOneToken) {
        panel.template add_products<1>(piece, x, &only_sum);
      } else {
        size_t t = 0;
        for (; t + kTokensAtOnce <= tokens; t += kTokensAtOnce) {
          panel.template add_products<kTokensAtOnce>(piece, x + t, &sums[t]);
        }
        for (; t < tokens; ++t) panel.template add_products<1>(piece, x + t, &sums[t]);
      }
      if ((piece + 1) * Panel::kPieceColumns % kCellColumns == 0) x += tokens;
    }
  }
  if constexpr (kOneToken) sums[0] = only_sum;
}

template <class Panel>
void read_lane(const std::byte* bytes, uint32_t lane, uint32_t columns, float* out) {
  Panel panel(bytes);
  for (uint32_t column = 0; column < columns; column += Panel::kPieceColumns) {
    panel.advance(column % Panel::kBlockColumns / Panel::kPieceColumns);
    panel.write_lane(lane, out + column);
  }
}

struct FormatKernels {
  using Multiply = void (*)(const std::byte*, const Activations&, uint32_t, PanelSums&);
  Multiply multiply_one;
  Multiply multiply_many;
  void (*read_lane)(const std::byte*, uint32_t, uint32_t, float*);
};

template <template <size_t> class Panel, size_t... kFormat>
constexpr std::array<FormatKernels, sizeof...(kFormat)> format_table(
    std::index_sequence<kFormat...> /*formats*/) {
  return {{{multiply_panel<Panel<kFormat>, true>, multiply_panel<Panel<kFormat>, false>,
            read_lane<Panel<kFormat>>}...}};
}

inline const FormatKernels& format_of(const PackedPart& part) {
  static constexpr auto kCoded =
      format_table<CodedPanel>(std::make_index_sequence<kCodeLayouts.size()>());
  static constexpr auto kFloat =
      format_table<FloatPanel>(std::make_index_sequence<kFloatTypes.size()>());
  return part.quantized ? kCoded[part.format] : kFloat[part.format];
}

inline void read_row(const PackedPart& part, uint32_t row, float* out) {
  format_of(part).read_lane(part.panels + row / kLanes * part.panel_bytes, row % kLanes,
                            part.cells * kCellColumns, out);
}

// Returns the number of rows that the strip has.
inline uint32_t multiply_strip(const PackedPart& part, uint32_t strip, const Activations& in,
                               uint32_t tile, StripSums& sums) {
  const FormatKernels& format = format_of(part);
  const auto kernel = in.tile_tokens(tile) == 1 ? format.multiply_one : format.multiply_many;
  const uint32_t rows = std::min(kStripRows, part.rows - strip * kStripRows);
  for (size_t place = 0; place * kLanes < rows; ++place) {
    kernel(part.panels + (strip * kCellVectors + place) * part.panel_bytes, in, tile, sums[place]);
  }
  return rows;
}

inline void multiply(const PackedPart& part, uint32_t strip, const Activations& in, uint32_t tile,
                     const Destination& to) {
  StripSums sums;
  const uint32_t rows = multiply_strip(part, strip, in, tile, sums);
  const size_t first = size_t{strip} * kStripRows;
  for (uint32_t i = 0; i < in.tile_tokens(tile); ++i) {
    const size_t token = size_t{tile} * kTileTokens + i;
    float* out = to.out + token * to.stride + first;
    const float* addend =
        to.addend == nullptr ? nullptr : to.addend + token * to.addend_stride + first;
    size_t row = 0;
    for (; row + kLanes <= rows; row += kLanes) {
      store(out + row, sums[row / kLanes][i] + (addend == nullptr ? Floats{} : load(addend + row)));
    }
    for (; row < rows; ++row) {
      out[row] = sums[row / kLanes][i][row % kLanes] + (addend == nullptr ? 0 : addend[row]);
    }
  }
}

// A strip of this product is one cell of the next product's input.
inline void multiply_gated(const PackedPart& gate, const PackedPart& up, uint32_t strip,
                           const Activations& in, uint32_t tile, const Activations& out) {
  StripSums gates;
  StripSums ups;
  multiply_strip(gate, strip, in, tile, gates);
  multiply_strip(up, strip, in, tile, ups);
  for (uint32_t i = 0; i < in.tile_tokens(tile); ++i) {
    CellValues values;
    UNROLL for (size_t v = 0; v < kCellVectors; ++v) values[v] = silu(gates[v][i]) * ups[v][i];
    store_cell(values, out, tile * kTileTokens + i, strip);
  }
}

}  // namespace tokspur::cpu::TOKSPUR_ISA
