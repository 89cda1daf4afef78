tokspur_test(model tokspur_model tokspur_test_support)

# The program through which the Python oracles read the engine's weights and logits.
add_executable(model_probe probe.cpp)
target_link_libraries(model_probe PRIVATE tokspur_model tokspur_reference)
foreach(device IN ITEMS cpu gpu)
  if(TARGET tokspur_${device})
    string(TOUPPER ${device} macro)
    target_link_libraries(model_probe PRIVATE tokspur_${device})
    target_compile_definitions(model_probe PRIVATE PROBE_${macro})
  endif()
endforeach()
