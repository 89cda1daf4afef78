// A norm without a dispatch of its own, for decode. Its factor is one number for each token, and so
// can wait until after the matmul that reads it. The kernel that finishes x leaves weight * x as
// activations, and squares[token][column / 8], each the sum of eight squares of x. The matmul then
// multiplies its results by 1 / sqrt(mean(x^2) + epsilon).
#pragma once

// Leaves four columns, and returns the sum of their squares.
FN float leave_for_norm(device uint4* activations, uint steps, device const float* weight,
                        uint token, uint column, float4 x) {
  store_activation_quad(activations, steps, token, column,
                        x * float4(((device const float4*)weight)[column / 4]));
  return dot(x, x);
}

// Of one token, for a whole simdgroup.
FN float total_of_squares(device const float* squares, uint quads, uint token, uint lane) {
  enum { batch = kRoomyGpu ? 5 : 1 };  // of loads in flight
  device const float4* own = (device const float4*)squares + token * quads;
  float total = 0.0f;
  ROLLED for (uint first = lane; first < quads; first += 32 * batch) {
    float4 v[batch];
    UNROLL for (int i = 0; i < batch; ++i) {
      v[i] = 0.0f;
      if (first + 32 * i < quads) v[i] = own[first + 32 * i];
    }
    UNROLL for (int i = 0; i < batch; ++i)
      total += (v[i].x + v[i].y) + (v[i].z + v[i].w);
  }
  return simd_sum(total);
}

#define TOTAL_BUFFERS(X)     \
  X(1, const float, squares) \
  X(2, float4, totals)

// Shortens the squares of the token group_x to one quad with the same total. With many tokens, that
// is cheaper than to have every threadgroup of a matmul read them all.
struct TotalSquares {
  enum { threads = 32 };
  typedef DeferredNormArgs Args;
  typedef NothingShared Shared;

  static FN void run(constant Args& a TOTAL_BUFFERS(PARAMETER), threadgroup Shared&, Thread t) {
    const float total = total_of_squares(squares, a.quads, t.group_x, t.lane);
    if (t.lane == 0) totals[t.group_x] = float4(total, 0.0f, 0.0f, 0.0f);
  }
};
