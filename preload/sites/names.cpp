#include "preload/sites/names.h"

#include <algorithm>
#include <array>

namespace far::sites {
namespace {

// string_view::substr can throw, which would need libstdc++.
std::string_view head(std::string_view text, std::size_t size) {
  return {text.data(), std::min(size, text.size())};
}

std::string_view tail(std::string_view text, std::size_t from) {
  text.remove_prefix(std::min(from, text.size()));
  return text;
}

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }
bool is_lower(char letter) { return letter >= 'a' && letter <= 'z'; }

/// Reads the scopes and the name of a function from an Itanium C++ ABI symbol. The library's
/// demangler allocates, and lives in libstdc++. A lambda counts as the function that holds it.
class QualifiedName {
 public:
  explicit QualifiedName(std::string_view symbol) : rest_(symbol) {
    if (!take("_Z")) return;
    while (take("Z")) {
    }
    const bool nested = take("N");
    while (nested && (take("r") || take("V") || take("K") || take("R") || take("O"))) {
    }
    if (take("St")) add("std");
    bool understood = take_part();
    while (understood && nested && !take("E")) understood = take_part();
    if (!understood) count_ = 0;
  }

  bool ends_with(std::string_view site) const {
    for (std::size_t part = count_; part-- > 0;) {
      if (!site.ends_with(parts_[part])) return false;
      site.remove_suffix(parts_[part].size());
      if (site.empty()) return true;
      if (!site.ends_with("::")) return false;
      site.remove_suffix(2);
      if (site.empty()) return part == 0;
    }
    return false;
  }

 private:
  char peek() const { return rest_.empty() ? '\0' : rest_.front(); }
  void skip(std::size_t count) { rest_ = tail(rest_, count); }
  void skip_past(char letter) { skip(std::min(rest_.find(letter), rest_.size()) + 1); }

  bool take(std::string_view prefix) {
    if (!rest_.starts_with(prefix)) return false;
    skip(prefix.size());
    return true;
  }

  bool add(std::string_view part) {
    if (part.empty() || count_ == parts_.size()) return false;
    if (!part.starts_with("_GLOBAL__N")) parts_[count_++] = part;
    return true;
  }

  std::string_view take_identifier() {
    std::size_t size = 0;
    for (; is_digit(peek()) && size <= rest_.size(); skip(1)) size = size * 10 + (peek() - '0');
    const std::string_view identifier = head(rest_, size);
    skip(size);
    return identifier;
  }

  bool take_part() {
    take("L");
    if (is_digit(peek())) return add(take_identifier());
    if (take("B")) return !take_identifier().empty();
    if (take("I")) return skip_arguments();
    const bool constructs = take("C1") || take("C2") || take("C3");
    return constructs && count_ > 0 && add(parts_[count_ - 1]);
  }

  bool skip_arguments() {
    int depth = 1;
    while (depth > 0 && !rest_.empty()) depth += skip_token();
    return depth == 0;
  }

  /// Returns 1 if the token opens a group that "E" closes, and -1 for that "E".
  int skip_token() {
    if (is_digit(peek())) {
      take_identifier();
      return 0;
    }
    const char letter = peek();
    skip(1);
    if (letter == 'E') return -1;
    if (letter == 'L') return skip_literal();
    if (letter == 'S' && is_lower(peek())) {
      skip(1);
    } else if (letter == 'S' || letter == 'T' || letter == 'A') {
      skip_past('_');
    } else if (letter == 'U' && take("l")) {
      // A lambda's type ends in a number, which is not the length of a name.
      skip(std::min(rest_.find("E_"), rest_.size()) + 2);
    } else if (letter == 'D') {
      if (take("t") || take("T")) return 1;
      skip(1);
    }
    return std::string_view("INXJFZ").find(letter) == std::string_view::npos ? 0 : 1;
  }

  int skip_literal() {
    if (take("_Z")) return 1;
    if (take("N")) {
      while (!rest_.empty() && !take("E") && peek() != 'L') skip_token();
    } else if (peek() != 'L') {
      skip_token();
    }
    skip_past('E');
    return 0;
  }

  std::string_view rest_;
  std::array<std::string_view, 16> parts_{};
  std::size_t count_ = 0;
};

std::string_view file_name(std::string_view path) { return tail(path, path.rfind('/') + 1); }

}  // namespace

bool names_function(std::string_view site, std::string_view symbol) {
  if (site.ends_with("()")) site.remove_suffix(2);
  if (site.empty()) return false;
  const std::string_view plain = head(symbol, symbol.find_first_of(".@"));
  return site == symbol || site == plain || QualifiedName(plain).ends_with(site);
}

bool names_module(std::string_view site, std::string_view path) {
  const std::string_view wanted = file_name(site);
  const std::string_view name = file_name(path);
  if (wanted.empty() || !name.starts_with(wanted)) return false;
  const std::string_view ending = tail(name, wanted.size());
  return ending.empty() || ending[0] == '.' ||
         (ending.size() > 1 && ending[0] == '-' && is_digit(ending[1]));
}

}  // namespace far::sites
