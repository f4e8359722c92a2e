from blendcheck.conformance.commands.cli import main

main()
