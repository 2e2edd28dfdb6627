#include "policies/config_document.h"

#include <toml++/toml.h>

#include <algorithm>
#include <sstream>

#include "base/error.h"
#include "base/text.h"
#include "policies/config_types.h"

namespace far {
namespace {

constexpr int kDeepest = 8;
constexpr std::ptrdiff_t kMostKeyDots = 512;

std::string_view take_line(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find('\n'));
  text.remove_prefix(std::min(text.size(), line.size() + 1));
  return line;
}

// toml++ limits the nesting of brackets but not of dotted keys, and recurses over both. A key is
// followed by = or ] on its own line, so this bounds their depth without a second parser.
void refuse_deep_keys(std::string_view text, std::string_view file_name) {
  std::ptrdiff_t dots = 0;
  for (int number = 1; !text.empty(); ++number) {
    const std::string_view line = take_line(text);
    dots += std::ranges::count(line.substr(0, line.find_last_of("=]") + 1), '.');
    if (dots > kMostKeyDots) {
      throw Error("{}:{}: nested too deeply: over {} dots in keys; match.site is the deepest key",
                  file_name, number, kMostKeyDots);
    }
  }
}

Error syntax_error(const toml::parse_error& error, std::string_view text,
                   std::string_view file_name) {
  const std::uint32_t number = std::max(error.source().begin.line, 1U);
  std::string_view line;
  for (std::uint32_t at = 0; at < number; ++at) line = take_line(text);
  line = line.substr(0, line.find_last_not_of(" \t\r") + 1);
  const bool unquoted = line.find('=') != line.npos && line.find_first_of("\"'") == line.npos;
  return Error("{}:{}: `{}` is not valid TOML: {}{}", file_name, number, excerpt(line),
               printable(error.description().substr(0, 200)),
               unquoted ? "; sizes and words go in quotes, as in size = \"8M\"" : "");
}

std::string spelling(const toml::node& node) {
  std::ostringstream text;
  text << toml::toml_formatter(node);
  return text.str();
}

Setting convert(const toml::node& node, std::string_view key, std::string_view file, int depth) {
  Setting setting{.key = std::string(key), .line = node.source().begin.line};
  if (depth > kDeepest) {
    throw Error("{}:{}: {} is nested too deeply; match.site is the deepest key", file, setting.line,
                excerpt(key));
  }
  if (const auto* table = node.as_table()) {
    setting.kind = Setting::Kind::table;
    for (const auto& [name, child] : *table) {
      setting.children.push_back(convert(child, name.str(), file, depth + 1));
    }
    std::ranges::stable_sort(setting.children, {}, &Setting::line);
  } else if (const auto* list = node.as_array()) {
    setting.kind = Setting::Kind::list;
    for (const auto& child : *list) setting.children.push_back(convert(child, "", file, depth + 1));
  } else if (const auto* text = node.as_string()) {
    setting.kind = Setting::Kind::text;
    setting.text = text->get();
  } else if (const auto* integer = node.as_integer()) {
    setting.kind = Setting::Kind::integer;
    setting.text = std::to_string(integer->get());
  } else {
    setting.text = spelling(node);
  }
  return setting;
}

}  // namespace

std::string excerpt(std::string_view text) {
  std::size_t end = 80;
  if (text.size() <= end) return printable(text);
  const auto continues_letter = [](char byte) { return (byte & 0xc0) == 0x80; };
  while (end > 0 && continues_letter(text[end])) --end;
  return printable(text.substr(0, end)) + "...";
}

Setting read_config_document(std::string_view text, std::string_view file_name) {
  if (text.size() > config_limits::kLongestText) {
    throw Error("{}:1: the file is over the limit of {} for a config; shorten it", file_name,
                format_size(Bytes{config_limits::kLongestText}));
  }
  refuse_deep_keys(text, file_name);
  try {
    return convert(toml::parse(text), "", file_name, 0);
  } catch (const toml::parse_error& error) {
    throw syntax_error(error, text, file_name);
  }
}

}  // namespace far
