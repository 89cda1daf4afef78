find_package(nlohmann_json REQUIRED)

tokspur_library(engine tokspur_chat tokspur_context tokspur_decode nlohmann_json::nlohmann_json)
