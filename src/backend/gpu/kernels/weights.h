// Unpacking of weights. A format is a kind of Codes and a kind of Factors; the loops that
// multiply are written once, over Unit. packed_matrix.cpp writes what this file reads.
#pragma once

// 4, 5 or 6 bits. Columns 2p and 2p + 1 have their bits 16 apart in one word, so that a mask turns
// them into two bfloats. The low four bits of pair p start at bit 4 * (p % 4) of word p / 4. The
// upper bits follow in planes of one word per unit, filled from pair 0 on.
template <int BITS>
struct Codes {
  enum { upper_bits = BITS - 4 };
  uint4 lower;
  uint upper[2];

  FN void load(device const uint4* tile, uint unit) thread {
    lower = load_once(tile + unit);
    device const uint* planes = (device const uint*)(tile + kTileUnits);
    UNROLL for (int i = 0; i < upper_bits; ++i)
      upper[i] = load_once(planes + i * kTileUnits + unit);
  }

  // The weights scale * (code - 2^(BITS - 1)) + offset of columns 8 * slice on.
  FN uint4 weights(int slice, float scale, float offset) const thread {
    const Scaling scaling = make_scaling(scale, offset, float(1 << (BITS - 1)));
    uint4 out;
    UNROLL for (int i = 0; i < 4; ++i) {
      uint pair = and_or(lower[slice] >> (4 * i), 0x000f000fu, 0x43004300u);
      if (upper_bits > 0) {
        const int at = (4 * slice + i) * upper_bits, bit = at % 16;
        const uint moved =
            bit < 4 ? upper[at / 16] << ((4 - bit) & 31) : upper[at / 16] >> ((bit - 4) & 31);
        pair = and_or(moved, ((1u << upper_bits) - 1) * 0x00100010u, pair);
      }
      out[i] = scale_pair(pair, scaling);
    }
    return out;
  }
};

// A byte for each column, in two planes of 16 columns.
template <>
struct Codes<8> {
  uint4 planes[2];

  FN void load(device const uint4* tile, uint unit) thread {
    UNROLL for (int i = 0; i < 2; ++i)
      planes[i] = load_once(tile + i * kTileUnits + unit);
  }

  FN uint4 weights(int slice, float scale, float offset) const thread {
    const uint4 plane = planes[slice / 2];
    return pack_eight(
        fma(four_centred_bytes(plane[slice % 2 * 2]), float4(scale), float4(offset)),
        fma(four_centred_bytes(plane[slice % 2 * 2 + 1]), float4(scale), float4(offset)));
  }
};

// Two 16-bit floats of the kind that the matrix has.
FN float2 widen(uint pair, bool halves) {
  const float2 as_halves = float2(as_type<half2>(pair));
  const float first = pair_first(pair), second = pair_second(pair);
  return float2(halves ? as_halves.x : first, halves ? as_halves.y : second);
}

FN float4 widen(uint first, uint second, bool halves) {
  const float2 a = widen(first, halves), b = widen(second, halves);
  return float4(a.x, a.y, b.x, b.y);
}

// 32 columns of one row, as loaded.
template <int BITS, int FACTORS>
struct Unit {
  typedef TileLayout<BITS, FACTORS> Layout;
  enum { tile_chunks = Layout::bytes / 16, middle = 1 << (BITS - 1) };
  enum { affine = FACTORS == kAffinePer32 || FACTORS == kAffinePer64 };
  Codes<BITS> codes;
  uint group, block;

  FN void load(device const uint4* tile, uint unit) thread {
    codes.load(tile, unit);
    device const uint* groups = (device const uint*)tile + Layout::groups_at / 4;
    group = affine ? load_once(groups + (FACTORS == kAffinePer64 ? unit / 2 : unit))
                   : load_once((device const ushort*)groups + unit);
    if (Layout::block_bytes > 0)
      block = load_once((device const uint*)tile + Layout::blocks_at / 4 + unit / 4);
  }

  // The scale, and the weight of the middle code. Counting from there keeps the offset small, and
  // with it the error of a tier that rounds the factors.
  FN float2 factors(int slice, bool halves) const thread {
    if (FACTORS == kScalePer32) return float2(widen(group, true).x, 0.0f);
    if (FACTORS == kNestedScales) {
      return float2(widen(block, true).x * float(int(group << (slice < 2 ? 24 : 16)) >> 24), 0.0f);
    }
    float2 f = widen(affine ? group : block, halves || !affine);
    if (!affine) f *= float2(float(group & 0xffu), float(group >> 8));
    return float2(f.x, fma(float(middle), f.x, f.y));
  }

  // Columns 8 * slice on, rounded to bfloat.
  FN uint4 weights(int slice, bool halves) const thread {
    const float2 f = factors(slice, halves);
    return codes.weights(slice, f.x, f.y);
  }

  // Columns 4 * quad on, not rounded.
  FN float4 exact(int quad, bool halves) const thread {
    const float2 f = factors(quad / 2, halves);
    const uint4 centred = codes.weights(quad / 2, 1.0f, 0.0f);
    return fma(widen(centred[quad % 2 * 2], centred[quad % 2 * 2 + 1], false), float4(f.x),
               float4(f.y));
  }
};

// Floats of 16 or 32 bits, in planes of 16 bytes for each unit.
template <int BITS>
struct Unit<BITS, kNoFactors> {
  enum { tile_chunks = TileLayout<BITS, kNoFactors>::bytes / 16, plane_count = BITS / 4 };
  uint4 planes[plane_count];

  FN void load(device const uint4* tile, uint unit) thread {
    UNROLL for (int i = 0; i < plane_count; ++i)
      planes[i] = load_once(tile + i * kTileUnits + unit);
  }

  FN uint4 weights(int slice, bool halves) const thread {
    if (BITS == 16 && !halves) return planes[slice];
    return pack_eight(exact(2 * slice, true), exact(2 * slice + 1, true));
  }

  FN float4 exact(int quad, bool halves) const thread {
    const uint4 plane = planes[quad * BITS / 32];
    if (BITS == 32) return as_type<float4>(plane);
    return widen(plane[quad % 2 * 2], plane[quad % 2 * 2 + 1], halves);
  }
};

// A lane's share of one tile.
template <class Format>
struct LaneTile {
  Format top, bottom;

  FN void load(device const uint4* tile, uint lane) thread {
    const uint unit = 4 * fragment_line(lane) + fragment_quarter(lane);
    top.load(tile, unit);
    bottom.load(tile, unit + kTileUnits / 2);
  }
  FN Left slice(int index, bool halves) const thread {
    return Left{top.weights(index, halves), bottom.weights(index, halves)};
  }
};
