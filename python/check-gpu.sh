#!/bin/sh
# Runs the checks that need two real GPUs: see docs/training.md.
set -eu
python=$(command -v "${1:?give a Python with a CUDA build of PyTorch}")
python=$(cd "$(dirname "$python")" && pwd)/$(basename "$python")
cd "$(dirname "$0")/.."
# The tests would skip, which would look like a pass.
"$python" -c 'import sys, torch; sys.exit(0 if torch.cuda.device_count() >= 2 else "this PyTorch does not see two GPUs")'
"$python" -m pytest python/tests/test_gpu.py
STEPLENS_TEST_PYTHON=$python go test -count=1 -v -timeout 30m -run '^TestRunOnRealGPUs$' ./e2e
