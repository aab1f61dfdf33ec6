#!/usr/bin/env bash
# Usage: link_without_cmake.sh NVCC
# Builds and runs the two-file program in link/ with the bare command that users are given.
set -euo pipefail

tests=$(dirname "$(realpath "$0")")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
ln -s "$tests/../include" "$tests"/link/* .

"$1" -std=c++20 -Iinclude a.cu b.cpp -lcudnn -lcublasLt -lnvrtc
./a.out
