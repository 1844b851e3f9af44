from mserve.cli.main import main

main()
