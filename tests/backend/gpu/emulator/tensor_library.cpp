#define TENSOR_OPS 2
#define METAL_SOURCE "backend/gpu/kernels/library.metal"
#define LIBRARY_NAME tensor_library
#include "backend/gpu/emulator/compile_library.inc"
