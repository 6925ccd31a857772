import sys

from tensorstep.frontends.cli import main

sys.exit(main())
