#define METAL_SOURCE "backend/gpu/emulator/faulty_kernels.metal"
#define LIBRARY_NAME faulty_library
#include "backend/gpu/emulator/compile_library.inc"
