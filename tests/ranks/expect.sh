#!/usr/bin/env bash
# Usage: expect.sh STATUS TIMES TEXT COMMAND...
# Passes if the command exits with STATUS, and prints TEXT at least so many TIMES.
set -uo pipefail

wanted=$1 times=$2 text=$3
output=$("${@:4}" 2>&1)
status=$?
echo "$output"

[[ $status == 0 && $output == *"there is no GPU"* ]] && exit 77
((status == wanted)) || { echo "The exit status is $status, not $wanted." && exit 1; }
(($(grep -oF -- "$text" <<<"$output" | wc -l) >= times)) || { echo "'$text' is not printed $times times." && exit 1; }
