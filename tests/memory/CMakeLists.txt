tokspur_test(memory tokspur_memory)
