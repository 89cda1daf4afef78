# metal_test and tokspur_fake_metal: the Metal host code over a fake Metal. metal-cpp uses blocks, so
# clang compiles that one folder, whichever compiler builds the rest.
find_program(CLANG clang++-19)
if(NOT EXISTS "${METAL_CPP}/Metal" OR NOT CLANG OR APPLE OR NOT CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  return()
endif()

set(host ${PROJECT_SOURCE_DIR}/src/backend/gpu/metal)
file(GLOB host_sources CONFIGURE_DEPENDS ${host}/*.cpp)
list(REMOVE_ITEM host_sources ${host}/metal_cpp.cpp)  # it must come first
list(TRANSFORM host_sources REPLACE "(.+)" "#include \"\\1\"\n")
string(JOIN "" joined ${host_sources})
file(CONFIGURE OUTPUT metal_host.cpp CONTENT "#include \"${host}/metal_cpp.cpp\"\n${joined}")
set(flags -std=c++20 -fblocks -Wall -Wextra -Wno-missing-field-initializers
          -I${PROJECT_SOURCE_DIR}/src -I${PROJECT_BINARY_DIR}/kernels -isystem${METAL_CPP}
          -isystem${CMAKE_CURRENT_SOURCE_DIR}/include -isystem${PROJECT_SOURCE_DIR}/cmake/macos/include)
add_custom_command(
  OUTPUT metal_host.o
  COMMAND ${CLANG} ${flags} $<$<BOOL:${TOKSPUR_WERROR}>:-Werror> -fPIC -MD -MF metal_host.d
          -c ${CMAKE_CURRENT_BINARY_DIR}/metal_host.cpp -o ${CMAKE_CURRENT_BINARY_DIR}/metal_host.o
  DEPFILE ${CMAKE_CURRENT_BINARY_DIR}/metal_host.d
  COMMAND_EXPAND_LISTS)
# For clang-tidy, which reads how each file is compiled. Nothing builds it.
add_library(metal_host_for_lint OBJECT EXCLUDE_FROM_ALL ${CMAKE_CURRENT_BINARY_DIR}/metal_host.cpp)
target_compile_options(metal_host_for_lint PRIVATE ${flags})
set_target_properties(metal_host_for_lint PROPERTIES UNITY_BUILD OFF)

# Listed ahead of the libraries, the host code's gpu_routes() is the one that is linked.
add_library(fake_metal OBJECT fake_metal.cpp)
target_compile_options(fake_metal PRIVATE -O0)
target_link_libraries(fake_metal PUBLIC tokspur_emulator)

tokspur_test(metal fake_metal tokspur_check)
target_sources(metal_test PRIVATE metal_host.o)

add_executable(tokspur_fake_metal metal_host.o)
target_link_libraries(tokspur_fake_metal PRIVATE tokspur_main fake_metal)
