from chartrisk.cli import main

main()
