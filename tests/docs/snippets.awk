# Turns the C++ blocks of Markdown files into one translation unit, whose errors point at the Markdown lines.
# A block's includes go to the top, its types and functions into a namespace of its own, and the rest into a function.

function located(text) { return "#line " FNR " \"" FILENAME "\"\n" text "\n" }

function refuse(why) {
  print place ": " why > "/dev/stderr"
  refused = 1
  exit 1
}

function starts_declaration(code) {
  if (code ~ /^(struct|class|enum|template|inline|namespace|using|__global__) /) return 1
  return code ~ /^[A-Za-z_][^=(]* [A-Za-z_0-9]+\(.*[{}]$/ && code !~ /^[^(]*<</
}

function add_line(text,    code) {
  if (text ~ /^#include/) {
    includes = includes located(text)
    return
  }
  if (text ~ /<<<.*>>>/) {
    sub(/<<</, " LAUNCHED_WITH(", text)
    sub(/>>>/, ")", text)
  }
  code = text
  sub(/ *\/\/.*/, "", code)
  # In a namespace, main is an ordinary function, which could not leave its result out.
  if (sub(/^int main\(/, "auto main(", text)) is_program = 1
  if (depth == 0 && starts_declaration(code)) declaring = 1
  if (declaring) declarations = declarations located(text)
  else statements = statements located(text)
  depth += gsub(/[{]/, "{", code) - gsub(/[}]/, "}", code)
  if (depth == 0 && code ~ /[;}]$/) declaring = 0
}

# A whole program sees nothing of context.hpp.
function end_block() {
  if (depth != 0) refuse("the block's braces do not match")
  unit = unit "namespace " (is_program ? "" : "manual::") "block" (++blocks) " {\n"
  unit = unit given declarations "void statements() {\n" statements "}\n}\n"
  given = declarations = statements = ""
  in_block = is_program = declaring = 0
}

FNR == 1 && (in_block || given != "") { refuse("the page ends before its block does") }

!in_block && /^ *<!-- given/ {
  place = FILENAME ":" FNR
  in_comment = 1
  sub(/<!-- given/, "")
}
in_comment {
  if (sub(/-->.*/, "")) in_comment = 0
  given = given located($0)
  next
}

!in_block && /^ *```+ *(cpp|c\+\+|cuda)/ {
  place = FILENAME ":" FNR
  in_block = 1
  indent = index($0, "`")
  next
}
in_block && /^ *```/ { end_block() }
in_block { add_line(substr($0, indent)) }

END {
  if (refused) exit 1
  if (in_block || given != "") refuse("the page ends before its block does")
  if (blocks == 0) refuse("there is no C++ block")
  printf "%s#include \"context.hpp\"\n%s", includes, unit
}
