import sys

from lsqstudio.cli import main

sys.exit(main())
