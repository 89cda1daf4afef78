# The CPU back end's tests alone, for 64-bit Arm Linux: a cross compiler has none of the libraries
# that the whole project needs. ../test_neon.py builds this and runs it in an emulator.
cmake_minimum_required(VERSION 3.25)
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
project(tokspur_neon LANGUAGES CXX)

get_filename_component(root ../../../.. ABSOLUTE)
set(TOKSPUR_WERROR ON)
include(${root}/cmake/Toolchain.cmake)

file(GLOB kernels CONFIGURE_DEPENDS ${root}/src/backend/cpu/*.cpp)
file(GLOB reference CONFIGURE_DEPENDS ${root}/src/backend/reference/*.cpp)
set(helpers
    src/backend/host_backend.cpp
    src/base/error.cpp
    src/base/parallel.cpp
    src/base/worker_pool.cpp
    src/formats/tensor.cpp
    src/memory/ledger.cpp
    tests/support/operator_trials.cpp
    tests/support/random_tensors.cpp)
list(TRANSFORM helpers PREPEND ${root}/)
set(unoptimised
    ${GOOGLETEST}/src/gtest-all.cc
    ${GOOGLETEST}/src/gtest_main.cc
    ${root}/src/base/format.cpp
    ${root}/tests/backend/cpu/cpu_test.cpp
    ${root}/tests/support/operator_suite.cpp)
set_source_files_properties(${unoptimised} PROPERTIES COMPILE_OPTIONS -O0)

add_executable(cpu_test ${kernels} ${reference} ${helpers} ${unoptimised})
target_compile_definitions(cpu_test PRIVATE TOKSPUR_EMULATED)
target_include_directories(cpu_test PRIVATE ${root}/src ${root}/tests)
target_include_directories(cpu_test SYSTEM PRIVATE ${GOOGLETEST} ${GOOGLETEST}/include)
target_link_options(cpu_test PRIVATE -static)
