#include "base/smaps.h"

#include "base/words.h"

namespace far {

bool SmapsArea::read(std::string_view line) {
  std::string_view first = take_word(line);
  if (first == "VmFlags:") {
    flags_ = {};
    std::copy_n(line.begin(), std::min(line.size(), flags_.size() - 1), flags_.begin());
    return true;
  }
  if (first == "Rss:") has_pages = leading_number(take_word(line)) > 0;
  if (first.ends_with(':')) return false;
  range.first = PageNumber::containing(leading_number(first, 16));
  first.remove_prefix(first.find('-') + 1);
  range.end = PageNumber::containing(leading_number(first, 16));
  const std::string_view rights = take_word(line);
  is_readable = rights.starts_with('r');
  take_word(line);  // The offset.
  private_anonymous = rights.ends_with('p') && take_word(line) == "00:00";
  return false;
}

bool SmapsArea::has(std::string_view flag) const {
  for (std::string_view rest(flags_.data()); !rest.empty();) {
    if (take_word(rest) == flag) return true;
  }
  return false;
}

}  // namespace far
