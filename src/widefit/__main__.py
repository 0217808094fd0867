"""`python -m widefit` is the `widefit` command."""

import sys

from widefit.cli import main

sys.exit(main())
