# Joins the kernel tree into one text, and writes to the build folder's kernels/
#   kernels.metal      the text that a Mac compiles
#   kernel_source.inc  the same, as a C++ string
#   kernel_hash.inc    a string that changes with any kernel, CUDA's primitives included

set(kernels ${PROJECT_SOURCE_DIR}/src/backend/gpu/kernels)

# Leaves a file alone if it has not changed, so that nothing is compiled again.
function(write_joined name contents)
  file(WRITE ${PROJECT_BINARY_DIR}/kernels/partial.txt "${contents}")
  file(COPY_FILE ${PROJECT_BINARY_DIR}/kernels/partial.txt ${PROJECT_BINARY_DIR}/kernels/${name}
       ONLY_IF_DIFFERENT)
endfunction()

file(READ ${kernels}/library.metal text)
while(text MATCHES "#include \"([a-z_]+\\.h)\"")
  set(directive "${CMAKE_MATCH_0}")
  file(READ ${kernels}/${CMAKE_MATCH_1} included)
  string(REPLACE "${directive}" "${included}" text "${text}")
endwhile()
string(REPLACE "#pragma once\n" "" text "${text}")
write_joined(kernels.metal "${text}")
write_joined(kernel_source.inc "R\"metal(${text})metal\"\n")

file(GLOB primitives ${kernels}/../cuda/*.h ${kernels}/../compat/*)
foreach(file IN LISTS primitives)
  file(READ ${file} included)
  string(APPEND text "${included}")
endforeach()
string(SHA256 hash "${text}")
string(SUBSTRING ${hash} 0 16 hash)
write_joined(kernel_hash.inc "\"${hash}\"\n")
