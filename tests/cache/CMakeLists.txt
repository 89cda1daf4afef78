tokspur_test(cache tokspur_engine tokspur_cpu tokspur_test_support)

add_executable(steered_server steered_server.cpp)
target_compile_options(steered_server PRIVATE -O0)
target_link_libraries(steered_server PRIVATE tokspur_http tokspur_cpu)
add_subdirectory(disk)
