#!/usr/bin/env bash
# Usage: faults_are_found.sh CLANG
# Puts each kind of fault into a small tree, and expects layers.sh or alone.sh to name it.
set -euo pipefail

here=$(dirname "$(realpath "$0")")
command -v "$1" >/dev/null || { echo "This needs clang 19 or later (apt install clang-19)." && exit 77; }
tree=$(mktemp -d)
trap 'rm -rf "$tree"' EXIT
layers=("$here/layers.sh" "$tree")
alone=("$here/alone.sh" "$tree/include" "$1")

plant() {
  rm -rf "$tree/include"
  mkdir -p "$tree"/include/tsched/{core,algo,graph,ops}
  cp "$here/../../ARCHITECTURE.md" "$tree"
  cd "$tree/include/tsched"
  printf '#pragma once\n#include <cstdint>\nstruct A { std::int8_t a; };\ninline int f() { return 0; }\n' >core/a.hpp
  printf '#pragma once\n#include <cstdint>\nstd::int8_t b();\n' >core/b.hpp
  printf '#pragma once\n#include "tsched/core/a.hpp"\ninline int c() { return f(); }\n' >graph/c.hpp
  printf '#pragma once\n#include "tsched/core/a.hpp"\n#include "tsched/graph/c.hpp"\n' >ops/d.hpp
}

# Takes the sentence, the fault and the check.
expect() {
  plant
  eval "$2"
  if output=$("${@:3}" 2>&1) || ! grep -qE "$1" <<<"$output"; then
    printf 'After `%s`, expected "%s", but got:\n%s\n' "$2" "$1" "$output"
    exit 1
  fi
}
include() { echo "#include \"$2\"" >>"$1"; }

plant
"${layers[@]}"
"${alone[@]}"
expect 'core/b.hpp:4 may not include graph/c.hpp' 'include core/b.hpp tsched/graph/c.hpp' "${layers[@]}"
expect 'algo/e.hpp:1 may not include graph/c.hpp' 'include algo/e.hpp tsched/graph/c.hpp' "${layers[@]}"
expect 'write the whole path' 'include core/b.hpp ../graph/c.hpp' "${layers[@]}"
expect 'new/e.hpp is in no layer' 'mkdir new && touch new/e.hpp' "${layers[@]}"
expect 'e.hpp is in no layer' 'touch e.hpp' "${layers[@]}"
expect 'tsched/core/b.hpp' 'include core/a.hpp tsched/core/b.hpp; include core/b.hpp tsched/core/a.hpp' "${layers[@]}"
expect 'graph/c.hpp:2.*error' 'sed -i /include/d graph/c.hpp' "${alone[@]}"
expect 'core/b.hpp:2.*error' 'sed -i /include/d core/b.hpp' "${alone[@]}"
