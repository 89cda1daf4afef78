tokspur_test(memory tokspur_memory tokspur_cpu)
