# Sourced by the steps of .ci/run, each of which can also be run alone.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

python=$(realpath "${VENV:-.venv}")/bin/python
tools=${XDG_CACHE_HOME:-$HOME/.cache}/torch_rocal-ci
rocm_libs=${ROCM_LIBS:-$tools/rocm-device-libs}
hip_runtime=${HIP_RUNTIME:-$tools/hip-runtime}

scratch_dir=$(mktemp -d)
trap 'rm -rf "$scratch_dir"' EXIT

fail() {
  echo "error: $*" >&2
  exit 1
}
