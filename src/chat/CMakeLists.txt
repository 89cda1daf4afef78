tokspur_library(chat tokspur_jinja)
