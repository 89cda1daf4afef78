tokspur_test(decode tokspur_decode)

add_executable(constraints_bench EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/bench/constraints.cpp)
target_link_libraries(constraints_bench PRIVATE tokspur_decode)
