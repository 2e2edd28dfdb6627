#include "compiler/driver/own_flags.h"

#include "base/error.h"

namespace far::driver {

OwnFlags take_own_flags(Arguments& arguments) {
  OwnFlags flags;
  Arguments rest;
  std::size_t at = 0;
  for (; at < arguments.size() && arguments[at] != "--"; ++at) {
    const std::string& word = arguments[at];
    const bool has_next = at + 1 < arguments.size();
    if (!word.starts_with("--far-")) {
      rest.push_back(word);
      if (has_next && takes_value(word)) rest.push_back(arguments[++at]);
    } else if (word == "--far-report") {
      flags.reports = true;
    } else if (word == "--far-profile") {
      flags.profile = has_next ? arguments[++at] : "";
    } else if (word.starts_with("--far-profile=")) {
      flags.profile = word.substr(word.find('=') + 1);
    } else {
      throw Error("unknown flag {}; far's are --far-report and --far-profile FILE", word);
    }
    if (flags.profile == "") throw Error("--far-profile needs a file that far profile wrote");
  }
  for (; at < arguments.size(); ++at) rest.push_back(arguments[at]);
  arguments = std::move(rest);
  return flags;
}

}  // namespace far::driver
