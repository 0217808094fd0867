"""The `widefit` command: arguments and messages, and no mathematics."""

import sys
from collections.abc import Sequence

from cyclopts import CycloptsError

from widefit.cli.commands import app

BAD_INPUT, INTERRUPTED = 2, 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    try:
        app(arguments, exit_on_error=False, print_error=False, result_action="return_value")
    except KeyboardInterrupt:
        print("widefit: interrupted. Nothing was half written.", file=sys.stderr)
        return INTERRUPTED
    except MemoryError:
        print("widefit: error: Out of memory. Give fewer rows or columns, or use --downsample.", file=sys.stderr)
        return BAD_INPUT
    except (CycloptsError, ValueError, OSError) as error:
        message = f"{error.filename}: {error.strerror}." if isinstance(error, OSError) and error.filename else error
        print(f"widefit: error: {message}", file=sys.stderr)
        return BAD_INPUT
    return 0
