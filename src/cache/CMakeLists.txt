tokspur_library(cache tokspur_base tokspur_model)
add_subdirectory(disk)
