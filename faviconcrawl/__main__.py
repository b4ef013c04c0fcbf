from faviconcrawl.cli import main

main()
