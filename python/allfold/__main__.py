# The work is in another module, since a spawned process cannot import a package's __main__.
from ._comparison import main

main()
