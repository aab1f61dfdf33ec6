#!/usr/bin/env bash
# Usage: expect_errors.sh FILE COMPILER [FLAGS...]
# Compiles FILE once. For each line that ends in `// error: SENTENCE`, the compiler must point at the line and print
# the sentence.
set -euo pipefail

source=$(realpath "$1")
shift
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

# Compilers quote source lines, so the expectations are taken out of what they see.
sed 's|// error: .*||' "$source" >mistakes.cpp
if LC_ALL=C "$@" -I"$(dirname "$source")" mistakes.cpp >output 2>&1; then
  echo "$source compiled, but should not"
  exit 1
fi

problems=()
expectations=$(grep -n '// error: ' "$source") || problems+=("$source expects no error")
while IFS=: read -r line text && [[ $line ]]; do
  sentence=${text#*// error: }
  grep -qF -- "$sentence" output || problems+=("$source:$line: the compiler did not say: $sentence")
  grep -qE "mistakes\.cpp(:$line:|\($line\))|at line $line( of .*mistakes\.cpp|$)" output ||
    problems+=("$source:$line: the compiler did not point at this line")
done <<<"$expectations"

if ((${#problems[@]})); then
  cat output
  printf '%s\n' "${problems[@]}"
  exit 1
fi
