#!/usr/bin/env bash
# Usage: compile_snippets.sh COMPILER [FLAGS...]
# Compiles every C++ block of the manual, as one file. ARCHITECTURE.md says how a block gets its context.
set -euo pipefail

here=$(dirname "$(realpath "$0")")
root=$(realpath "$here/../..")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

awk -f "$here/snippets.awk" "$root"/{README.md,ARCHITECTURE.md,docs/*.md} >snippets.cpp
"$@" -std=c++20 -DTSCHED_PRECOMPILED -I"$root/include" -I"$here" snippets.cpp
