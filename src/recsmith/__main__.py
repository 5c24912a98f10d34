"""`python -m recsmith`"""

from recsmith.cli.main import main

main()
