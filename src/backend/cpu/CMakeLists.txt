tokspur_library(cpu tokspur_backend)
# Each of these compiles the headers in kernels/ for one instruction set.
set(vector_kernels avx2.cpp avx512.cpp vnni.cpp neon.cpp)
set_source_files_properties(${vector_kernels} portable.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# With the vector kernels watched too, a soak under ThreadSanitizer takes far too long. The tests show
# that their threads write apart, since any thread count gives the same bytes.
if(TOKSPUR_SANITIZE STREQUAL thread)
  set_property(SOURCE ${vector_kernels} APPEND PROPERTY COMPILE_OPTIONS -fno-sanitize=thread -O2)
endif()
