tokspur_library(cpu tokspur_backend)
# Each of these compiles the headers in kernels/ for one instruction set.
set_source_files_properties(avx2.cpp neon.cpp portable.cpp
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
