find_package(nlohmann_json REQUIRED)

tokspur_library(tokenizer tokspur_base)
target_link_libraries(tokspur_tokenizer PRIVATE nlohmann_json::nlohmann_json)
