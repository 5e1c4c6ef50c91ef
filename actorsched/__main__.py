from actorsched.cli.main import main

main()
