#include "compiler/driver/clang_arguments.h"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <optional>
#include <span>

namespace far::driver {
namespace {

bool is_among(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

/// Split as Clang splits them.
Arguments read_words(const std::string& path) {
  std::ifstream file(path);
  Arguments words(1);
  char quote = 0;
  for (char letter = 0; file.get(letter);) {
    if (letter == '\\' && file.peek() != EOF) {
      words.back() += static_cast<char>(file.get());
    } else if (letter == quote) {
      quote = 0;
    } else if (quote == 0 && (letter == '"' || letter == '\'')) {
      quote = letter;
    } else if (quote == 0 && std::isspace(static_cast<unsigned char>(letter)) != 0) {
      words.emplace_back();
    } else {
      words.back() += letter;
    }
  }
  std::erase(words, "");
  return words;
}

/// `open` holds the files being read, since one may name itself.
void expand_into(Arguments& words, const std::string& argument, Arguments open) {
  std::error_code ignored;
  // What is read from a pipe here would be lost to Clang.
  if (!argument.starts_with('@') || std::ranges::count(open, argument) > 0 ||
      !std::filesystem::is_regular_file(argument.substr(1), ignored)) {
    return words.push_back(argument);
  }
  open.push_back(argument);
  for (const std::string& word : read_words(argument.substr(1))) expand_into(words, word, open);
}

Arguments expanded(std::span<const std::string> arguments) {
  Arguments words;
  for (const std::string& argument : arguments) expand_into(words, argument, {});
  return words;
}

/// The passes that `word` chooses for remarks of this kind, as a regex, if it is such a flag.
std::optional<std::string> remarked_passes(const std::string& word, const std::string& kind) {
  if (word.starts_with("-R" + kind + "=")) return word.substr(word.find('=') + 1);
  if (word == "-R" + kind || word == "-Reverything") return ".*";
  if (word == "-Rno-" + kind || word == "-Rno-everything") return "";
  return {};
}

}  // namespace

bool takes_value(std::string_view flag) {
  return is_among(flag, {"-o", "-D", "-I", "-L", "-MF", "-MQ", "-MT", "-include", "-mllvm",
                         "-Xassembler", "-Xclang", "-Xlinker", "-Xpreprocessor"});
}

bool names_inner_tool(const Arguments& arguments) {
  if (arguments.empty()) return false;
  const Arguments words = expanded({arguments.data(), 1});
  return !words.empty() && words.front().starts_with("-cc1");
}

bool names_source(const Arguments& arguments) {
  const Arguments words = expanded(arguments);
  bool found = false;
  for (std::size_t at = 0; at < words.size(); ++at) {
    const std::string& word = words[at];
    if (is_among(word, {"-E", "-M", "-MM", "-fsyntax-only", "-###"})) return false;
    if (takes_value(word)) {
      ++at;
    } else if (word.starts_with("-x")) {
      const std::string language =
          word == "-x" && at + 1 < words.size() ? words[++at] : word.substr(2);
      found = found || is_among(language, {"c", "c++", "cpp-output", "c++-cpp-output"});
    } else if (!word.starts_with('-')) {
      const std::string ending = std::filesystem::path(word).extension();
      found = found || is_among(ending, {".c", ".i", ".C", ".cc", ".CC", ".cp", ".cpp", ".CPP",
                                         ".cxx", ".CXX", ".c++", ".C++", ".ii", ".cppm"});
    }
  }
  return found;
}

void add_quietly(Arguments& arguments, std::size_t position, const Arguments& flags) {
  const auto before = arguments.begin() + static_cast<std::ptrdiff_t>(position);
  Arguments added{"--start-no-unused-arguments"};
  added.insert(added.end(), flags.begin(), flags.end());
  // The user may have begun such a stretch, which must go on.
  const Arguments earlier = expanded({arguments.begin(), before});
  const auto last = std::find_if(earlier.rbegin(), earlier.rend(), [](const std::string& word) {
    return word.ends_with("-no-unused-arguments");
  });
  if (last == earlier.rend() || *last != added.front()) {
    added.emplace_back("--end-no-unused-arguments");
  }
  arguments.insert(before, added.begin(), added.end());
}

// Only the last regex of each kind counts, so ours follows the user's and includes it.
void add_remarks(Arguments& arguments, const std::string& pass) {
  for (const std::string kind : {"pass", "pass-missed"}) {
    std::string regex = pass;
    std::size_t position = 0;
    for (std::size_t at = 0; at < arguments.size() && arguments[at] != "--"; ++at) {
      if (takes_value(arguments[at])) {
        ++at;
        continue;
      }
      for (const std::string& word : expanded({&arguments[at], 1})) {
        const std::optional<std::string> theirs = remarked_passes(word, kind);
        if (!theirs) continue;
        regex = theirs->empty() ? pass : pass + "|" + *theirs;
        position = at + 1;
      }
    }
    add_quietly(arguments, position, {fmt::format("-R{}={}", kind, regex)});
  }
}

}  // namespace far::driver
