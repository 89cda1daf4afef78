// The look-up of kernels/levels.h on NVIDIA GPUs, where one instruction picks four bytes of eight.
#pragma once

// `entries` has four codes less their top bits, which are in `sides`.
FN uint pick_bytes(const uint (&table)[4], uint entries, uint sides) {
  return __byte_perm(__byte_perm(table[0], table[1], entries),
                     __byte_perm(table[2], table[3], entries), sides);
}

FN uint4 look_up(const Levels& levels, uint codes) {
  const uint entries = codes & 0x77777777u, sides = and_or(codes >> 1, 0x44444444u, 0x32103210u);
  uint4 out;
  UNROLL for (int i = 0; i < 2; ++i) {
    const uint low = pick_bytes(levels.low_bytes, entries >> 16 * i, sides >> 16 * i);
    const uint high = pick_bytes(levels.high_bytes, entries >> 16 * i, sides >> 16 * i);
    out[2 * i] = __byte_perm(low, high, 0x5140);
    out[2 * i + 1] = __byte_perm(low, high, 0x7362);
  }
  return out;
}
