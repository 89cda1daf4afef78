add_subdirectory(grammar)
tokspur_library(decode tokspur_grammar)
