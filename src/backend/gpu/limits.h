// What no kernel can exceed on a GPU. Each is the best of several samples.
#pragma once

#include "backend/gpu/device.h"

namespace tokspur {

// Bytes read plus bytes written per second, in a large copy.
double measure_copy_bandwidth(Device& device);

// Operations per second of the bfloat16 matrix primitive, with operands in registers. A multiply
// and an add count as two. Throws DeviceError if its sums are wrong.
double measure_matrix_rate(Device& device);

}  // namespace tokspur
