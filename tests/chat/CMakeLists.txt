tokspur_test(chat tokspur_chat)

add_executable(chat_probe chat_probe.cpp)
target_compile_options(chat_probe PRIVATE -O0)
target_link_libraries(chat_probe PRIVATE tokspur_chat)
