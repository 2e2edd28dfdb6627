# shellcheck shell=bash
# Completes far, fard and far-memnode from their own --help, so it knows whatever they do.

_far_words() {
  local help value
  local -a command=("${COMP_WORDS[0]}")
  if [[ ${COMP_WORDS[0]##*/} == far ]] && ((COMP_CWORD > 1)); then
    command+=("${COMP_WORDS[1]}")
    if [[ ${COMP_WORDS[1]} == share ]] && ((COMP_CWORD > 2)); then command+=("${COMP_WORDS[2]}"); fi
  fi
  help=$("${command[@]}" --help 2>/dev/null) || return

  value=$(awk -v flag="$2" '$1 == flag && /^  [^ ]+ [^ ]/ { print $2 }' <<<"$help")
  # As in far core ID FILE.
  if [[ $help == *$'\n  FILE '* && -z $value && $1 != -* ]] && ((COMP_CWORD > ${#command[@]})); then
    value=FILE
  fi
  if [[ $2 == --user ]]; then value=USER; fi
  case $value in
    *'|'*) compgen -W "${value//|/ }" -- "$1" ;;
    FILE | PATH) compgen -f -- "$1" ;;
    USER) compgen -u -- "$1" ;;
    DIR) compgen -d -- "$1" ;;
    '') compgen -W "$(grep -oP '^  (-h,)?\K(--)?[a-z][-a-z]*' <<<"$help")" -- "$1" ;;
  esac
}

_far() {
  local index current=$2 previous=$3
  for ((index = 1; index < COMP_CWORD; ++index)); do
    if [[ ${COMP_WORDS[index]} == -- ]]; then
      # What follows is another command, which bash-completion knows how to complete.
      if declare -F _command_offset >/dev/null; then _command_offset $((index + 1)); fi
      return
    fi
  done
  mapfile -t COMPREPLY < <(_far_words "$current" "$previous")
}

complete -o filenames -F _far far fard far-memnode
