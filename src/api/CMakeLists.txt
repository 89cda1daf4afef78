tokspur_library(api tokspur_engine)
