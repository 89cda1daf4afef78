// How far a back end's results may be from the reference's, and how far they are.
#pragma once

#include <cstddef>
#include <vector>

namespace tokspur {

// The largest error allowed in a value, as a share of the root mean square of what the reference
// computes for that row (before it is added to x).
struct Tolerances {
  double project = 0;
  double attend = 0;
  double delta_net = 0;
  double feed_forward = 0;
};

// Repacking is lossless, so only the order of two float32 roundings may differ.
inline constexpr double kEmbedTolerance = 1e-6;

// A GPU rounds to bfloat16, which costs 0.0017 of a value, in the root mean square, and independent
// roundings add in squares. A matmul makes four (input, scales, offsets, weights). Attention adds
// values and their weights, and queries and keys, which count four times each under scores with a
// deviation of 2. The largest of some 10^5 errors stays within six deviations. A narrow
// feed-forward layer has heavier tails: with its roundings simulated at a width of 32, the largest
// error is about 0.05 in one run of 100.
inline constexpr Tolerances kGpuTolerances{
    .project = 0.0204, .attend = 0.038, .delta_net = 0.0204, .feed_forward = 0.05};

// The CPU rounds 32 activations to 8 bits, which leaves an error of 1 / (127 sqrt(12)) of the
// largest, which is 0.55% of the root mean square of bell-shaped values. The worst of 10^5 outputs
// is five deviations out, in a row of weights up to twice the usual size. A feed-forward takes
// three such errors, the last on spiky values. The CPU's own tests show that there is no error
// besides this rounding.
inline constexpr Tolerances kCpuTolerances = {
    .project = 0.055, .attend = 0.055, .delta_net = 0.055, .feed_forward = 0.14};

// The largest error, in the terms of Tolerances.
struct Deviation {
  double share = 0;
  size_t row = 0;
  size_t column = 0;
};

// All are [rows][width]. `addend` is what the operator added to, or empty.
Deviation largest_deviation(const std::vector<float>& got, const std::vector<float>& want,
                            const std::vector<float>& addend, size_t width);

}  // namespace tokspur
