tokspur_test(base tokspur_base)
