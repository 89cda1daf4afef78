tokspur_library(check tokspur_reference)
# This code only prepares and compares, so it is built for a short build rather than for speed.
target_compile_options(tokspur_check PRIVATE -O1)
