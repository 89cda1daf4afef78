# Each folder of src/ is one static library, and each folder of tests/ one test program.

# Adds every folder below `parent` that has a CMakeLists.txt.
function(tokspur_add_subdirectories parent)
  file(GLOB lists CONFIGURE_DEPENDS ${parent}/*/CMakeLists.txt)
  foreach(list IN LISTS lists)
    get_filename_component(folder ${list} DIRECTORY)
    add_subdirectory(${folder})
  endforeach()
endfunction()

# tokspur_library(NAME [DEPENDENCY...]): the library tokspur_NAME, from this folder's .cpp files.
function(tokspur_library name)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_library(tokspur_${name} STATIC ${sources})
  target_include_directories(tokspur_${name} PUBLIC ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(tokspur_${name} PUBLIC ${ARGN})
endfunction()

# tokspur_add_sources(NAME FOLDER...): adds these subfolders' .cpp files to that library.
function(tokspur_add_sources name)
  list(TRANSFORM ARGN APPEND /*.cpp OUTPUT_VARIABLE patterns)
  file(GLOB sources CONFIGURE_DEPENDS ${patterns})
  target_sources(tokspur_${name} PRIVATE ${sources})
endfunction()

# tokspur_test(NAME [DEPENDENCY...]): the program NAME_test, from this folder's *_test.cpp files.
# Test bodies are not optimised, which halves their build time; heavy helpers go in a library.
function(tokspur_test name)
  file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
  add_executable(${name}_test ${sources})
  target_compile_options(${name}_test PRIVATE -O0)
  target_compile_definitions(${name}_test PRIVATE TOKSPUR_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  target_include_directories(${name}_test PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${name}_test PRIVATE ${ARGN} GTest::gmock_main)
  add_test(NAME ${name} COMMAND ${name}_test)
endfunction()
