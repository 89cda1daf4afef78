find_package(nlohmann_json REQUIRED)

tokspur_library(text tokspur_base)
target_link_libraries(tokspur_text PRIVATE nlohmann_json::nlohmann_json)
