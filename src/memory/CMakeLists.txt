tokspur_library(memory tokspur_base)
