// Matrices times activations. Each output adds up its pieces from the first column to the last,
// whatever the number of tokens.
#pragma once

#include "backend/cpu/kernels/activations.h"
#include "backend/cpu/kernels/panels.h"

namespace tokspur::cpu::TOKSPUR_ISA {

using StripSums = std::array<CellValues, kTileTokens>;  // [token][panel]

template <class Reader>
TOKSPUR_INLINE void add_tokens(const typename Reader::Piece& piece, uint32_t index,
                               const typename Reader::Cell* x, size_t tokens, Floats* sums) {
  static_assert(kTokensAtOnce == 4);
  size_t t = 0;
  if (tokens % 2 != 0) Reader::template add_products<1>(piece, index, x, sums);
  t += tokens % 2;
  if (tokens % 4 >= 2)
    Reader::template add_products<2>(piece, index, x + t, sums + t * kCellVectors);
  for (t = tokens % 4; t < tokens; t += 4) {
    Reader::template add_products<4>(piece, index, x + t, sums + t * kCellVectors);
  }
}

// Each piece is unpacked once, for all the tokens. Several panels are read abreast, which draws
// more bandwidth than one, and keeps a few tokens' sums from waiting for each other.
template <class Reader, bool kOneToken>
void multiply_panels(const PackedPart& part, uint32_t strip, const Activations& in, uint32_t tile,
                     StripSums& strip_sums) {
  const Reader reader(part);
  const size_t tokens = kOneToken ? 1 : in.tile_tokens(tile);
  const size_t stream_bytes = part.stream_bytes;
  std::fill_n(strip_sums.begin(), tokens, CellValues{});
  for (size_t first = 0; first < kCellVectors; first += kStreams) {
    std::array<Floats, kStreams> one_token{};  // in registers
    const std::byte* bytes = part.panel(strip, first);
    const typename Reader::Cell* x = Reader::cells_of(in) + in.tile_start(tile);
    for (const auto* const end = x + tokens * in.cells; x != end;) {
      std::array<typename Reader::Factors, kStreams> factors;
      UNROLL for (size_t i = 0; i < kStreams; ++i) {
        factors[i] = reader.factors(bytes + i * stream_bytes);
      }
      bytes += Reader::kFactorBytes;
      for (uint32_t index = 0; index < reader.block_pieces(); ++index) {
        if constexpr (kOneToken) {
          UNROLL for (size_t i = 0; i < kStreams; ++i) {
            Reader::template add_products<1>(reader.piece(factors[i], bytes + i * stream_bytes),
                                             index, x, &one_token[i]);
          }
        } else {
          for (size_t i = 0; i < kStreams; ++i) {
            add_tokens<Reader>(reader.piece(factors[i], bytes + i * stream_bytes), index, x, tokens,
                               &strip_sums[0][first + i]);
          }
        }
        bytes += Reader::kPieceBytes;
        if ((index + 1) * Reader::kPieceColumns % kCellColumns == 0) x += tokens;
      }
    }
    UNROLL for (size_t i = 0; kOneToken && i < kStreams; ++i) {
      strip_sums[0][first + i] = one_token[i];
    }
  }
}

template <class Reader>
void read_panel_row(const PackedPart& part, uint32_t row, float* out) {
  const Reader reader(part);
  const std::byte* bytes = part.panel(row / kStripRows, row % kStripRows / kLanes);
  for (const std::byte* const end = bytes + part.panel_bytes; bytes != end;) {
    const typename Reader::Factors factors = reader.factors(bytes);
    bytes += Reader::kFactorBytes;
    for (uint32_t index = 0; index < reader.block_pieces(); ++index) {
      reader.write_lane(reader.piece(factors, bytes), row % kLanes, out);
      bytes += Reader::kPieceBytes;
      out += Reader::kPieceColumns;
    }
  }
}

struct FormatKernels {
  using Multiply = void (*)(const PackedPart&, uint32_t, const Activations&, uint32_t, StripSums&);
  Multiply multiply_token;
  Multiply multiply_tile;
  void (*read_row)(const PackedPart&, uint32_t, float*);
};

template <template <size_t> class Reader, size_t... kFormat>
constexpr std::array<FormatKernels, sizeof...(kFormat)> format_table(
    std::index_sequence<kFormat...> /*formats*/) {
  return {{{multiply_panels<Reader<kFormat>, true>, multiply_panels<Reader<kFormat>, false>,
            read_panel_row<Reader<kFormat>>}...}};
}

inline const FormatKernels& format_of(const PackedPart& part) {
  static constexpr auto kCoded =
      format_table<CodedReader>(std::make_index_sequence<kCellFormats.size()>());
  static constexpr auto kFloat =
      format_table<FloatReader>(std::make_index_sequence<kFloatTypes.size()>());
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
  const size_t first = size_t{strip} * kStripRows;
  // The tokens' rows lie too far apart for the processor to foresee.
  for (uint32_t i = 0; i < in.tile_tokens(tile); ++i) {
    const float* out = to.out + (size_t{tile} * kTileTokens + i) * to.stride + first;
    __builtin_prefetch(out, 1);
    __builtin_prefetch(out + kStripRows / 2, 1);
  }
  StripSums sums;
  multiply_strip(part, strip, in, tile, sums);
  if (in.remainders != nullptr && part.quantized()) {
    StripSums rest;
    multiply_strip(part, strip, {in.tokens, in.cells, in.remainders}, tile, rest);
    for (uint32_t i = 0; i < in.tile_tokens(tile); ++i) {
      for (size_t v = 0; v < kCellVectors; ++v) sums[i][v] += rest[i][v];
    }
  }
  const uint32_t rows = std::min(kStripRows, part.rows - strip * kStripRows);
  for (uint32_t i = 0; i < in.tile_tokens(tile); ++i) {
    const size_t token = size_t{tile} * kTileTokens + i;
    float* out = to.out + token * to.stride + first;
    const float* addend =
        to.addend == nullptr ? nullptr : to.addend + token * to.addend_stride + first;
    size_t row = 0;
    for (; row + kLanes <= rows; row += kLanes) {
      store(out + row, sums[i][row / kLanes] + (addend == nullptr ? Floats{} : load(addend + row)));
    }
    for (; row < rows; ++row) {
      out[row] = sums[i][row / kLanes][row % kLanes] + (addend == nullptr ? 0 : addend[row]);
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
      values[v] = silu(gates[i][v]) * ups[i][v];
    store_cell(values, out, tile * kTileTokens + i, strip);
  }
}

}  // namespace tokspur::cpu::TOKSPUR_ISA
