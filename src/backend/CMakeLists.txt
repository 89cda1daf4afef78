tokspur_library(backend tokspur_base tokspur_memory $<TARGET_NAME_IF_EXISTS:tokspur_formats>)
tokspur_add_subdirectories(${CMAKE_CURRENT_SOURCE_DIR})
