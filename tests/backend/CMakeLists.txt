tokspur_add_subdirectories(${CMAKE_CURRENT_SOURCE_DIR})
