# Sourced by the steps of .ci/run, each of which can also be run alone.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

python=$(realpath "${VENV:-.venv}")/bin/python
tools=${XDG_CACHE_HOME:-$HOME/.cache}/torch_rocal-ci
rocm_libs=${ROCM_LIBS:-$tools/rocm-device-libs}
cuda_arch=9.0

scratch_dir=$(mktemp -d)
trap 'rm -rf "$scratch_dir"' EXIT

fail() {
  echo "error: $*" >&2
  exit 1
}

# Runs the given command once for each kernel file, on all cores, with {} standing for the file.
for_each_kernel() {
  [[ -n $(find csrc/hip -name '*.hip') ]] || fail "no kernels under csrc/hip"
  find csrc/hip -name '*.hip' -print0 | sort -z | xargs -0 -P "$(nproc)" -I{} "$@"
}
