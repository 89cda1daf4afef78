// Activations are the input of a matmul: bfloat values, laid out as the blocks that the matrix
// primitive loads. In chunks of eight columns, the order is
//
//   [token / 8][step][slice][token % 8][unit],  for column = 128 * step + 32 * unit + 8 * slice.
//
// A lane thus meets the 32 columns of one unit of weights in four slices. Padding columns are zero.
#pragma once

enum { kSlices = 4, kStepChunks = kSlices * kBlockChunks };

FN uint activation_chunk(uint steps, uint token, uint column) {
  return (token / 8 * steps + column / kTileColumns) * kStepChunks + column / 8 % 4 * kBlockChunks +
         token % 8 * 4 + column / kUnitColumns % 4;
}

// `column` is even.
FN void store_activation_pair(device uint4* activations, uint steps, uint token, uint column,
                              float first, float second) {
  ((device uint*)(activations + activation_chunk(steps, token, column)))[column / 2 % 4] =
      pack_pair(first, second);
}

// `column` is a multiple of 4.
FN void store_activation_quad(device uint4* activations, uint steps, uint token, uint column,
                              float4 v) {
  ((device uint2*)(activations + activation_chunk(steps, token, column)))[column / 4 % 2] =
      pack_quad(v);
}
