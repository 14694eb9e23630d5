"""Runs the command, for a Python whose scripts are not on PATH: python -m steplens."""

import os
import sys

from ._command import Error, find

try:
    os.execv(find(), ["steplens", *sys.argv[1:]])
except Error as error:
    sys.exit(f"steplens: {error}")
