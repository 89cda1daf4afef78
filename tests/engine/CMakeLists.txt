tokspur_test(engine tokspur_engine)
