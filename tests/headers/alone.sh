#!/usr/bin/env bash
# Usage: alone.sh INCLUDE_FOLDER CLANG [FLAGS...]
# Checks that each header compiles with nothing but what it includes. Compiling them one by one takes half an hour, so
# each becomes a submodule, and Clang hides from it whatever it does not include.
set -euo pipefail

include=$(realpath "$1")
clang=("${@:2}" -std=c++20 -x c++)
command -v "$2" >/dev/null || { echo "This needs clang 19 or later (apt install clang-19)." && exit 77; }
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
cp -r "$include/tsched" .

# The headers of a dependency that the build lacks are left out.
if [[ $* == *-DTSCHED_NO_CUDA* ]]; then find tsched/cuda -name '*.[hi]pp' ! -name detect.hpp -delete; fi
[[ $* == *-DTSCHED_WITH_MPI* ]] || rm -f tsched/mpi.hpp
"${clang[@]}" -E - <<<"#include <zip.h>" &>/dev/null || rm -f tsched/pytorch.hpp tsched/pytorch/zip.hpp
[[ $* == *-DTSCHED_WITH_MPI* && $* != *-DTSCHED_NO_NCCL* ]] || rm -f tsched/nccl.hpp

# Other projects' headers become submodules too, so that each is read once. libstdc++'s configuration must come first.
mkdir others
{ grep -rhoP '^#include <\K[^>]+' tsched || true; } | sort -u | while read -r header; do
  mkdir -p "others/$(dirname "$header")"
  printf '#include <version>\n#if __has_include_next(<%s>)\n#include_next <%s>\n#endif\n' "$header" "$header" >"others/$header"
done
echo '#include_next <version>' >others/version

{
  echo 'module all {'
  { find others -type f | sort && find tsched -name '*.[hi]pp' | sort; } | sed 's/.*/  module "&" { header "&" export * }/'
  echo '}'
} >all.modulemap

"${clang[0]}" -I. -isystem others "${clang[@]:1}" -w -fmodules -fno-implicit-modules -fno-implicit-module-maps \
  -fmodule-name=all -Xclang -fmodules-local-submodule-visibility -Xclang -emit-module -c all.modulemap -o all.pcm
echo "$(grep -c '"tsched/' all.modulemap) headers compile alone"
