add_subdirectory(grammar)
add_subdirectory(lookup)
tokspur_library(decode tokspur_grammar tokspur_lookup)
