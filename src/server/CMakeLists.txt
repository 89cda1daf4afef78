tokspur_library(server tokspur_engine)
tokspur_add_sources(server anthropic openai status)
add_subdirectory(http)
