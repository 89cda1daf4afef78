add_subdirectory(jinja)
tokspur_library(chat tokspur_base tokspur_text tokspur_jinja)
