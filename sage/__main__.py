from sage.cli import main

main()
