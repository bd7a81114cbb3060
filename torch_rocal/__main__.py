"""`python -m torch_rocal`."""

import sys

from torch_rocal._cli.main import main

if __name__ == "__main__":
    sys.exit(main())
