tokspur_library(grammar tokspur_chat)
