#!/usr/bin/env bash
# Usage: layers.sh ROOT
# Checks every include in ROOT/include/tsched against the table of layers in ROOT/ARCHITECTURE.md.
set -euo pipefail
cd "$1"

problems=$(cd include/tsched && find . -name '*.[hi]pp' -printf '%P\n' | sort | xargs awk '
  function quoted(cell, names,    parts, count, i) {
    split("", names)
    count = split(cell, parts, "`")
    for (i = 2; i <= count; i += 2) names[parts[i]]
  }

  # A header that the table names is a layer of its own. Otherwise its folder is.
  function layer_of(header) {
    if (header in layers) return header
    sub(/\/.*/, "/", header)
    return header in layers ? header : ""
  }

  function read_table(    line, cells, own, below, a, b, c) {
    while ((getline line < "../../ARCHITECTURE.md") > 0) {
      if (line ~ /^## /) in_section = line == "## Layers"
      if (!in_section || line !~ /^\| `/) continue
      split(line, cells, "|")
      quoted(cells[2], own)
      quoted(cells[4], below)
      for (a in own) for (b in below) {
        if (!(b in layers)) print "ARCHITECTURE.md: " a " may include " b ", which is in no row above it"
        may[a, b]
        for (c in layers) if ((b, c) in may) may[a, c]
      }
      # Single headers in one row may include each other. Folders may not.
      for (a in own) for (b in own) if (a == b || (a ~ /hpp$/ && b ~ /hpp$/)) may[a, b]
      for (a in own) layers[a]
    }
  }

  BEGIN {
    read_table()
    for (i = 1; i < ARGC; ++i) if (layer_of(ARGV[i]) == "") print ARGV[i] " is in no layer of ARCHITECTURE.md"
  }

  /^[ \t]*#[ \t]*include[ \t]*("|<tsched\/)/ {
    split($0, parts, /["<>]/)
    header = parts[2]
    if (!sub(/^tsched\//, "", header) || header ~ /\.\./) print FILENAME ":" FNR ": write the whole path, from tsched/"
    else if (!((layer_of(FILENAME), layer_of(header)) in may)) print FILENAME ":" FNR " may not include " header
  }')

# tsort names the headers of a cycle.
problems+=$(cd include && grep -rP '^\s*#\s*include\s*["<]tsched/' tsched | sed -E 's/:[^"<]*["<]([^">]*).*/ \1/' |
  tsort 2>&1 >/dev/null | sed '1s/^/\n/') || true

[[ -z $problems ]] || { echo "$problems" && exit 1; }
