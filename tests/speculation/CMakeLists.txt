tokspur_test(speculation tokspur_speculation)

add_executable(lookup_bench EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/bench/lookup.cpp)
target_link_libraries(lookup_bench PRIVATE tokspur_speculation)
