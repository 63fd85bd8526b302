from clspool.commands.cli import main

main()
