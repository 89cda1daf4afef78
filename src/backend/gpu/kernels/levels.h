// Codes that stand for the entries of a table.
#pragma once

#ifdef __CUDACC__
#include "../cuda/levels.h"
#else
// The levels of eight 4-bit codes, the first in the lowest bits, as bfloats.
FN uint4 look_up(constant Levels& levels, uint codes) {
  uint4 out;
  UNROLL for (int i = 0; i < 4; ++i) {
    out[i] = levels.bfloats[codes >> (8 * i) & 15] | levels.bfloats[codes >> (8 * i + 4) & 15]
                                                         << 16;
  }
  return out;
}
#endif
