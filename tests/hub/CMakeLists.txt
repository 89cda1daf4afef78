tokspur_test(hub tokspur_hub)

add_executable(hub_tool hub_tool.cpp)
target_link_libraries(hub_tool PRIVATE tokspur_hub)
