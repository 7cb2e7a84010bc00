from din.cli.main import main

main()
