from funnel.cli.app import main

main()
