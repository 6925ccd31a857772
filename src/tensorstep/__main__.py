import os
import sys

if not sys.flags.safe_path:  # `python -m` put the current folder first; do as the command does
    sys.path[0] = os.path.dirname(sys.executable)

from tensorstep.frontends.cli import main

sys.exit(main())
