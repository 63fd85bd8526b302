from clspool.engine.cli import main

main()
