tokspur_test(sampling tokspur_sampling tokspur_model tokspur_jinja)

add_executable(sampler_bench EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/bench/sampler.cpp)
target_link_libraries(sampler_bench PRIVATE tokspur_sampling)
