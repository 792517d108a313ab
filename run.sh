#!/usr/bin/env bash
# ./run.sh [FLAGS]        sets up .venv, then trains, scores and captions on the built-in scenes
# ./run.sh test [FLAGS]   sets up .venv, then runs the linters, the type checker and pytest FLAGS
# ./run.sh setup          only sets up .venv
set -euo pipefail
cd "$(dirname "$0")"

# install NAME PIP_ARGUMENTS: runs pip, unless it has done so since the requirements last changed.
install() {
  local stamp=".venv/.installed-$1" wanted
  shift
  wanted=$(pwd; cat pyproject.toml requirements.txt | cksum)
  if [ "$(cat "$stamp" 2>/dev/null)" != "$wanted" ]; then
    echo "Installing into .venv, which takes a few minutes the first time." >&2
    .venv/bin/python -m pip install --quiet "$@" >&2
    echo "$wanted" >"$stamp"
  fi
}

if [ ! -x .venv/bin/pip ]; then
  python=${PYTHON:-python3}
  if ! "$python" -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 15))'; then
    echo "dgcn_jax needs Python 3.11 to 3.14. Name one, as in PYTHON=python3.12 $0" >&2
    exit 1
  fi
  "$python" -m venv .venv
fi

# The extra that fits this machine. The PCI ids are those by which JAX knows a TPU.
extra=cpu
if nvidia-smi -L 2>/dev/null | grep -q GPU; then
  extra=cuda
elif grep -qsE '^PCI_ID=1AE0:00(27|5E|62|63|6F|76|7C|83)$' /sys/bus/pci/devices/*/uevent; then
  extra=tpu
fi

case "${1:-}" in
  test)
    shift
    install "test$extra" -r requirements.txt -e ".[test,$extra]"
    export PATH="$PWD/.venv/bin:$PATH"
    ruff check .
    ruff format --check --quiet .
    lint-imports
    mypy
    exec pytest --numprocesses=2 --dist=loadfile "$@"
    ;;
  setup)
    install "run$extra" -r requirements.txt -e ".[$extra]"
    ;;
  *)
    install "run$extra" -r requirements.txt -e ".[$extra]"
    exec .venv/bin/python -m dgcn_jax.main --config=configs/dual_gcn.py "$@"
    ;;
esac
