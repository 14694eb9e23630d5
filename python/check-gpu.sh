#!/bin/sh
# Runs the checks that need one real GPU: see docs/untested.md. Usage: check-gpu.sh PYTHON [--only PATTERN]
set -eu
python=$(command -v "${1:?give a Python with a CUDA build of PyTorch}")
python=$(cd "$(dirname "$python")" && pwd)/$(basename "$python")
shift
cd "$(dirname "$0")/.."
# The tests would skip, which would look like a pass.
"$python" -c 'import sys, torch; sys.exit(0 if torch.cuda.is_available() else "this PyTorch sees no GPU")'
# A machine without Go can use a binary that was built elsewhere.
if command -v go >/dev/null || [ ! -x bin/steplens ]; then make build; fi
status=0
"$python" -m pytest -q python/tests/test_gpu.py || status=1
"$python" e2e/testdata/run/gpu/check.py bin/steplens bin/gpu-checks "$@" || status=1
exit "$status"
