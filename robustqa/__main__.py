from robustqa.cli.app import main

main()
