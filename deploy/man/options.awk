# Turns a program's --help into the roff of a list of options.

function roff(text) {
  gsub(/\\/, "\\e", text)
  gsub(/-/, "\\-", text)
  return "\\&" text
}

function describe(text) {
  # These defaults follow the machine, so the builder's would mislead.
  if (name ~ /^--(workers|host-local) /) sub(/\(default [^)]*\)/, "(the default follows the machine)", text)
  if (text != "") print roff(text)
}

/^Subcommands:/ { exit }
/^$/ || /^[A-Za-z]+:$/ { next }
/^Usage: / { print ".PP\n.B " roff(substr($0, 8)); next }
/^  [^ ]/ {
  name = substr($0, 3)
  text = ""
  if (match(name, /  +/)) {
    text = substr(name, RSTART + RLENGTH)
    name = substr(name, 1, RSTART - 1)
  }
  print ".TP\n.B " roff(name)
  describe(text)
  next
}
/^ / { sub(/^ +/, ""); describe($0); next }
{ print ".PP\n" roff($0) }
