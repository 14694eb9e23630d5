"""Fails unless a wheel is small, and auditwheel finds that it needs no more than glibc 2.28."""

import os
import re
import subprocess
import sys

MAX_BYTES = 60_000_000
NEWEST_GLIBC = 28

(wheel,) = sys.argv[1:]
shown = subprocess.check_output([sys.executable, "-m", "auditwheel", "show", wheel], text=True)
tag = re.search(r'platform\s+tag:\s+"manylinux_2_(\d+)_x86_64"', shown)
if not tag or int(tag[1]) > NEWEST_GLIBC or f"manylinux_2_{NEWEST_GLIBC}" not in wheel:
    sys.exit(f"{shown}\n{wheel} is not portable.")
if (size := os.path.getsize(wheel)) > MAX_BYTES:
    sys.exit(f"{wheel} has {size:,} bytes, and may have {MAX_BYTES:,}.")
print(f"{wheel} has {size / 1e6:.0f} MB, and by auditwheel is manylinux_2_{tag[1]}.")
