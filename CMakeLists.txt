cmake_minimum_required(VERSION 3.25)
project(tokspur VERSION 0.1.0 LANGUAGES CXX)

option(TOKSPUR_TESTS "Build the tests" OFF)
option(TOKSPUR_WERROR "Treat compiler warnings as errors" OFF)

include(cmake/Toolchain.cmake)
include(cmake/Sanitizers.cmake)
include(cmake/Cuda.cmake)
include(cmake/MetalCpp.cmake)
include(cmake/Targets.cmake)

tokspur_add_subdirectories(src)
include(cmake/Install.cmake)
if(TOKSPUR_TESTS)
  enable_testing()
  find_package(GTest REQUIRED)
  tokspur_add_subdirectories(tests)
endif()
