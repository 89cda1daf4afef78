tokspur_test(decode tokspur_decode)

foreach(name constraints lookup sampler)
  add_executable(${name}_bench EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/bench/${name}.cpp)
  target_link_libraries(${name}_bench PRIVATE tokspur_decode)
endforeach()
