#!/usr/bin/env bash
# Usage: run.sh PYTHON PYTEST_ARGUMENTS...
"$1" -c 'import importlib.util as u; exit(not (u.find_spec("torch") and u.find_spec("pytest")))' ||
  { echo "needs PyTorch, pytest and nanobind" && exit 77; }
exec "$1" -m pytest -q -p no:cacheprovider "${@:2}"
