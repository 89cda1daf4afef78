tokspur_test(cli tokspur_cli)
