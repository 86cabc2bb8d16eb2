from crystal_host.cli import main

main()
