// The matrix primitive through simdgroup_matrix, which every Apple GPU since the M1 has. A lane
// holds columns 2 * quarter and 2 * quarter + 1 of row `line` of each 8 x 8 matrix.
#pragma once

typedef simdgroup_matrix<float, 8, 8> Matrix8;

FN uint fragment_column(uint quarter, uint j) { return j / 2 * 8 + 2 * quarter + j % 2; }

// Matrix i takes word i of every lane of Left, so its depth d is column 8 * (d / 2) + 2 * i + d
// % 2. The right matrices are transposed: a lane holds depth `line` of two rows of the block.
struct Right {
  float4 even, odd;
};

template <class Pointer>
FN Right load_right(Pointer block, uint lane, uint last) {
  const uint depth = fragment_line(lane), row = 2 * fragment_quarter(lane);
  const uint4 even = block[4 * min(row, last) + depth / 2];
  const uint4 odd = block[4 * min(row + 1, last) + depth / 2];
  Right right;
  UNROLL for (int i = 0; i < 4; ++i) {
    right.even[i] = pair_first(even[i] >> (depth % 2 * 16));
    right.odd[i] = pair_first(odd[i] >> (depth % 2 * 16));
  }
  return right;
}

// Adds eight rows times one block to sums[at] and sums[at + 1].
FN void multiply_eight(thread float4& sums, int at, uint4 left, Right right) {
  Matrix8 a, b, c;
  c.thread_elements()[0] = sums[at];
  c.thread_elements()[1] = sums[at + 1];
  UNROLL for (int i = 0; i < 4; ++i) {
    a.thread_elements()[0] = pair_first(left[i]);
    a.thread_elements()[1] = pair_second(left[i]);
    b.thread_elements()[0] = right.even[i];
    b.thread_elements()[1] = right.odd[i];
    simdgroup_multiply_accumulate(c, a, b, c);
  }
  sums[at] = c.thread_elements()[0];
  sums[at + 1] = c.thread_elements()[1];
}

FN void multiply(thread Sums& sums, Left left, Right first) {
  multiply_eight(sums.top, 0, left.top, first);
  multiply_eight(sums.bottom, 0, left.bottom, first);
}

FN void multiply(thread Sums& sums, Left left, Right first, Right second) {
  multiply(sums, left, first);
  multiply_eight(sums.top, 2, left.top, second);
  multiply_eight(sums.bottom, 2, left.bottom, second);
}
