tokspur_library(context tokspur_base tokspur_model)
add_subdirectory(disk)
