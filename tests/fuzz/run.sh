#!/usr/bin/env bash
# Usage: tests/fuzz/run.sh [SECONDS [READER...]]
# Fuzzes each reader under ASan and UBSan, for 90 seconds unless told. CXX names a clang with libFuzzer.
# Corpora and findings stay in build/fuzz.
set -euo pipefail
cd "$(dirname "$0")/../.."
seconds=${1:-90}
readers=("${@:2}")
((${#readers[@]})) || readers=(safetensors pt2 idx task_json buffer_csv)
out=build/fuzz

seed_safetensors() {
  cp "$OLDPWD/tests/state/checkpoint_v1.safetensors" .
  printf '%s%s%s\n%s' '{"__metadata__":{"tsched.format_version":"1"},"a":{"dtype":"F64","shape":[1,1],"data_offsets":[0,8]},' \
    '"\u00e9":{"dtype":"BOOL","shape":[2],"data_offsets":[8,10]},' \
    '"":{"dtype":"BF16","shape":[0,3],"data_offsets":[10,10]}}' 0123456789 >small
}

seed_pt2() {
  for archive in "$OLDPWD"/tests/pytorch/archives/*.pt2; do
    cp "$archive" .
    for file in models/model data/weights/model_weights_config data/constants/model_constants_config; do
      unzip -p "$archive" "archive/$file.json" && echo
    done >"$(basename "$archive" .pt2)"
  done
}

seed_idx() {
  printf '\0\0\10\2\0\0\0\2\0\0\0\3abcdef' >plain
  gzip <plain >packed
  { head -c 6 plain | gzip && tail -c +7 plain | gzip; } >members
}

seed_task_json() {
  echo '{"tasks":[{"name":"a\n","us":1.5,"bytes":1e3,"inputs":[1]},{"US":0,"bytes":4611686018427387904,"inputs":[]}]}' >two
}

seed_buffer_csv() {
  printf 'id,lower,upper,size\n"a,""b""",0,3,8\nb,-1,2,16.0\ntotal,0,1,5\n' >commas
  printf '\357\273\277Title\r\nSize;ID;lower;upper\r\n;;;\r\n9223372036854775807;a;+1;2,00\r\n' >semicolons
}

for reader in "${readers[@]}"; do
  corpus=$out/$reader-corpus
  mkdir -p "$corpus"
  "${CXX:-clang++-19}" -std=c++20 -O1 -g1 -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all \
    -D_GLIBCXX_ASSERTIONS -Iinclude -Iexamples "tests/fuzz/$reader.cpp" -lz -lzip -o "$out/$reader"
  (cd "$corpus" && "seed_$reader")
  "$out/$reader" "$corpus" -max_total_time="$seconds" -timeout=10 -artifact_prefix="$out/$reader-" -print_final_stats=1
done
