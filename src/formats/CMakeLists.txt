find_package(nlohmann_json REQUIRED)

tokspur_library(formats tokspur_base nlohmann_json::nlohmann_json)
