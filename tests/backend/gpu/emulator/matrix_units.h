// Apple's matrix operations, on what the 32 lanes hold, in the lane layout that MLX relies on.
#pragma once

namespace tokspur::emulator {

// simdgroup_multiply_accumulate. Each lane has two floats of each of a, b and c; c is replaced.
void multiply_8x8x8(void* lanes);

// matmul2d, c += a b^T. Each lane has 16 bfloats of a, 16 of b and 8 floats of c; c is replaced.
void multiply_16x16x32(void* lanes);

}  // namespace tokspur::emulator
