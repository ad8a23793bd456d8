from archloom.cli.app import main

main()
