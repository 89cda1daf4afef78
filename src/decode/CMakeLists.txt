tokspur_library(decode tokspur_base)
