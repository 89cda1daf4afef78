tokspur_test(text tokspur_text)

add_executable(text_tool text_tool.cpp)
target_link_libraries(text_tool PRIVATE tokspur_text)
