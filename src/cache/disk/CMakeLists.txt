tokspur_library(disk tokspur_model)
