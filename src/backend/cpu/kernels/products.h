// Matrices times activations. Each output adds up its pieces from the first column to the last,
// whatever the number of tokens.
#pragma once

#include "backend/cpu/kernels/activations.h"
#include "backend/cpu/kernels/panels.h"

namespace tokspur::cpu::TOKSPUR_ISA {

using PanelSums = std::array<Floats, kTileTokens>;
using StripSums = std::array<PanelSums, kCellVectors>;

template <class Panel>
constexpr bool ends_cell(uint32_t piece) {
  return (piece + 1) * Panel::kPieceColumns % kCellColumns == 0;
}

// Bound by arithmetic: each piece is unpacked once, for all the tokens.
template <class Panel>
void multiply_tile(const PackedPart& part, uint32_t strip, const Activations& in, uint32_t tile,
                   StripSums& strip_sums) {
  const size_t tokens = in.tile_tokens(tile);
  const uint32_t pieces = Panel::block_pieces(part);
  for (size_t place = 0; place < kCellVectors; ++place) {
    Floats* sums = strip_sums[place].data();
    std::fill_n(sums, tokens, Floats{});
    Panel panel;
    panel.open(part, part.panel(strip, place));
    const typename Panel::Cell* x = Panel::cells_of(in) + in.tile_start(tile);
    for (const auto* const end = x + tokens * in.cells; x != end;) {
      for (uint32_t piece = 0; piece < pieces; ++piece) {
        panel.advance(piece);
        size_t t = 0;
        for (; t + kTokensAtOnce <= tokens; t += kTokensAtOnce) {
          panel.template add_products<kTokensAtOnce>(piece, x + t, sums + t);
        }
        for (; t < tokens; ++t) panel.template add_products<1>(piece, x + t, sums + t);
        if (ends_cell<Panel>(piece)) x += tokens;
      }
    }
  }
}

// The same arithmetic for a tile of one token. Bound by memory: several panels are read abreast.
template <class Panel>
void multiply_token(const PackedPart& part, uint32_t strip, const Activations& in, uint32_t tile,
                    StripSums& strip_sums) {
  const uint32_t pieces = Panel::block_pieces(part);
  for (size_t first = 0; first < kCellVectors; first += kStreams) {
    std::array<Floats, kStreams> sums{};
    std::array<Panel, kStreams> panels;
    UNROLL for (size_t i = 0; i < kStreams; ++i)
      panels[i].open(part, part.panel(strip, first + i));
    const typename Panel::Cell* x = Panel::cells_of(in) + in.tile_start(tile);
    for (const auto* const end = x + in.cells; x != end;) {
      for (uint32_t piece = 0; piece < pieces; ++piece) {
        UNROLL for (size_t i = 0; i < kStreams; ++i) {
          panels[i].advance(piece);
          panels[i].template add_products<1>(piece, x, &sums[i]);
        }
        if (ends_cell<Panel>(piece)) ++x;
      }
    }
    UNROLL for (size_t i = 0; i < kStreams; ++i)
      strip_sums[first + i][0] = sums[i];
  }
}

template <class Panel>
void read_panel_row(const PackedPart& part, uint32_t row, float* out) {
  Panel panel;
  panel.open(part, part.panel(row / kStripRows, row % kStripRows / kLanes));
  for (uint32_t piece = 0; piece < part.cells * kCellColumns / Panel::kPieceColumns; ++piece) {
    panel.advance(piece % Panel::block_pieces(part));
    panel.write_lane(row % kLanes, out + size_t{piece} * Panel::kPieceColumns);
  }
}

struct FormatKernels {
  using Multiply = void (*)(const PackedPart&, uint32_t, const Activations&, uint32_t, StripSums&);
  Multiply multiply_token;
  Multiply multiply_tile;
  void (*read_row)(const PackedPart&, uint32_t, float*);
};

template <template <size_t> class Panel, size_t... kFormat>
constexpr std::array<FormatKernels, sizeof...(kFormat)> format_table(
    std::index_sequence<kFormat...> /*formats*/) {
  return {{{multiply_token<Panel<kFormat>>, multiply_tile<Panel<kFormat>>,
            read_panel_row<Panel<kFormat>>}...}};
}

inline const FormatKernels& format_of(const PackedPart& part) {
  static constexpr auto kCoded =
      format_table<CodedPanel>(std::make_index_sequence<kCellFormats.size()>());
  static constexpr auto kFloat =
      format_table<FloatPanel>(std::make_index_sequence<kFloatTypes.size()>());
  return part.quantized() ? kCoded[part.format] : kFloat[part.format];
}

inline void read_row(const PackedPart& part, uint32_t row, float* out) {
  format_of(part).read_row(part, row, out);
}

inline void multiply_strip(const PackedPart& part, uint32_t strip, const Activations& in,
                           uint32_t tile, StripSums& sums) {
  const FormatKernels& format = format_of(part);
  const auto kernel = in.tile_tokens(tile) == 1 ? format.multiply_token : format.multiply_tile;
  kernel(part, strip, in, tile, sums);
}

inline void multiply(const PackedPart& part, uint32_t strip, const Activations& in, uint32_t tile,
                     const Destination& to) {
  StripSums sums;
  multiply_strip(part, strip, in, tile, sums);
  if (in.remainders != nullptr && part.quantized()) {
    StripSums rest;
    multiply_strip(part, strip, {in.tokens, in.cells, in.remainders}, tile, rest);
    for (size_t v = 0; v < kCellVectors; ++v) {
      for (uint32_t i = 0; i < in.tile_tokens(tile); ++i) sums[v][i] += rest[v][i];
    }
  }
  const uint32_t rows = std::min(kStripRows, part.rows - strip * kStripRows);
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
    UNROLL for (size_t v = 0; v < kCellVectors; ++v)
      values[v] = silu(gates[v][i]) * ups[v][i];
    store_cell(values, out, tile * kTileTokens + i, strip);
  }
}

}  // namespace tokspur::cpu::TOKSPUR_ISA
