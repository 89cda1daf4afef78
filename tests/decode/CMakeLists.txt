tokspur_test(decode tokspur_decode)
