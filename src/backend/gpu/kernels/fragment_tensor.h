// The matrix primitive through Metal 4 tensor operations, for the M5's matrix units. A lane holds
// columns 4 * quarter to 4 * quarter + 3 of rows `line` and `line + 8` of each 16 x 16 piece.
#pragma once
#include <MetalPerformancePrimitives/MetalPerformancePrimitives.h>

FN uint fragment_column(uint quarter, uint j) { return 4 * quarter + j; }

typedef uint4 Right;

template <class Pointer>
FN Right load_right(Pointer block, uint lane, uint last) {
  return block[4 * min(fragment_line(lane), last) + fragment_quarter(lane)];
}

FN void multiply(thread Sums& sums, Left left, Right first, Right second) {
  // The lane layout may depend on all of this, so it is a descriptor that MLX ships. Relaxed
  // precision shortens only float operands.
  constexpr auto shape = mpp::tensor_ops::matmul2d_descriptor(
      16, 16, 32, false, true, true,
      mpp::tensor_ops::matmul2d_descriptor::mode::multiply_accumulate);
  mpp::tensor_ops::matmul2d<shape, execution_simdgroup> op;
  auto a = op.get_left_input_cooperative_tensor<bfloat, bfloat, float>();
  auto b = op.get_right_input_cooperative_tensor<bfloat, bfloat, float>();
  auto c = op.get_destination_cooperative_tensor<remove_addrspace_t<decltype(a)>,
                                                 remove_addrspace_t<decltype(b)>, float>();
  // Both operands reorder their 32 columns in the same way, which leaves the sums as they are.
  UNROLL for (int i = 0; i < 8; ++i) {
    const int at = i / 4 * 8 + i % 4;
    a[at] = as_type<bfloat2>(left.top[i / 2])[i % 2];
    a[at + 4] = as_type<bfloat2>(left.bottom[i / 2])[i % 2];
    b[at] = as_type<bfloat2>(first[i / 2])[i % 2];
    b[at + 4] = as_type<bfloat2>(second[i / 2])[i % 2];
  }
  UNROLL for (int j = 0; j < 4; ++j) {
    c[j] = sums.top[j];
    c[j + 4] = sums.bottom[j];
  }
  op.run(a, b, c);
  UNROLL for (int j = 0; j < 4; ++j) {
    sums.top[j] = c[j];
    sums.bottom[j] = c[j + 4];
  }
}

FN void multiply(thread Sums& sums, Left left, Right first) {
  multiply(sums, left, first, uint4(0u));
}
