tokspur_library(gpu tokspur_backend)

if(TOKSPUR_CUDA)
  find_package(CUDAToolkit 12 REQUIRED)
  target_sources(tokspur_gpu PRIVATE cuda/cuda_device.cpp cuda/kernels.cu)
  target_include_directories(tokspur_gpu PRIVATE compat)
  target_compile_definitions(tokspur_gpu PRIVATE TOKSPUR_CUDA)
  target_link_libraries(tokspur_gpu PRIVATE CUDA::cudart_static)
  set_source_files_properties(cuda/kernels.cu PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  # As on the CPU, multiplies and adds fuse only where a kernel says so.
  target_compile_options(tokspur_gpu PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:--fmad=false>")
endif()
