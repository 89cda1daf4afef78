find_package(CURL REQUIRED)
find_package(nlohmann_json REQUIRED)

tokspur_library(launch tokspur_runtime)
target_link_libraries(tokspur_launch PRIVATE CURL::libcurl nlohmann_json::nlohmann_json)
