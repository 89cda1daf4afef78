#define TENSOR_OPS 0
#define METAL_SOURCE "backend/gpu/kernels/library.metal"
#define LIBRARY_NAME simdgroup_library
#include "backend/gpu/emulator/compile_library.inc"
