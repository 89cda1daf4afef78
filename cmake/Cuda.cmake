# Whether to build the GPU kernels for NVIDIA, and for which GPUs.

find_program(NVCC nvcc PATHS /usr/local/cuda/bin)
find_program(NVIDIA_SMI nvidia-smi)
set(capability "")
if(NVIDIA_SMI)
  execute_process(COMMAND ${NVIDIA_SMI} --query-gpu=compute_cap --format=csv,noheader --id=0
                  OUTPUT_VARIABLE capability ERROR_QUIET)
  string(REGEX REPLACE "[^0-9]" "" capability "${capability}")
endif()
set(toolkit "")
if(NVCC)
  execute_process(COMMAND ${NVCC} --version OUTPUT_VARIABLE toolkit)
  string(REGEX REPLACE ".*release ([0-9]+).*" "\\1" toolkit "${toolkit}")
endif()

# The kernels need bfloat16 matrix units.
set(usable OFF)
if(capability GREATER_EQUAL 80)
  if(toolkit GREATER_EQUAL 12)
    set(usable ON)
  else()
    message(WARNING "To use this machine's GPU, install the CUDA toolkit (12 or later), "
                    "remove the build folder and build again.")
  endif()
else()
  set(capability 90)
endif()
option(TOKSPUR_CUDA "Build for NVIDIA GPUs (default: where this machine has one)" ${usable})

if(TOKSPUR_CUDA)
  set(CMAKE_CUDA_COMPILER ${NVCC} CACHE FILEPATH "The CUDA compiler")
  set(CMAKE_CUDA_ARCHITECTURES ${capability} CACHE STRING "Compute capabilities to build for")
  # Hopper's own matrix instructions need a target that no later GPU can run, so those get PTX.
  list(TRANSFORM CMAKE_CUDA_ARCHITECTURES REPLACE "^90-real$" "90a-real")
  list(TRANSFORM CMAKE_CUDA_ARCHITECTURES REPLACE "^90$" "90a-real;90-virtual")
  set(CMAKE_CUDA_STANDARD 17)
  enable_language(CUDA)
endif()
