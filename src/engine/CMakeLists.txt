find_package(nlohmann_json REQUIRED)

tokspur_library(engine tokspur_chat tokspur_cache tokspur_grammar tokspur_sampling
                tokspur_speculation nlohmann_json::nlohmann_json)
