#include "policies/config_values.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"
#include "base/size.h"
#include "base/text.h"
#include "policies/config_types.h"

namespace far::config {
namespace {

using Kind = Setting::Kind;

bool is_among(std::string_view word, Words words) {
  return std::ranges::any_of(words, [&](auto known) { return same_word(word, known); });
}

std::string show_setting(const Setting& setting) {
  const std::string key = excerpt(setting.key);
  if (setting.kind == Kind::table) return key + " = {...}";
  if (setting.kind == Kind::list) return key + " = [...]";
  if (setting.kind == Kind::text) return fmt::format("{} = \"{}\"", key, excerpt(setting.text));
  return fmt::format("{} = {}", key, excerpt(setting.text));
}

std::string suggestion(std::string_view word, Words valid) {
  const std::string_view meant = nearest(word, valid);
  if (meant.empty()) return fmt::format("use one of: {}", fmt::join(valid, ", "));
  return fmt::format("did you mean \"{}\"? (valid: {})", meant, fmt::join(valid, ", "));
}

std::string cure(std::string_view key, Words valid) {
  if (is_among(key, kTopKeys)) return "it belongs at the top, before the first [[section]]";
  if (is_among(key, kSectionKeys)) return "it belongs directly under a [[section]] line";
  if (is_among(key, kPhaseKeys)) return "it belongs directly under a [[phase]] line";
  if (is_among(key, kMatchKeys)) {
    return fmt::format("it belongs in a section's match = {{ {} = ... }}", key);
  }
  return suggestion(key, valid);
}

}  // namespace

bool same_word(std::string_view one, std::string_view other) {
  return one.size() == other.size() && lower_case(one) == lower_case(other);
}

const Setting* find(const Setting& table, std::string_view key) {
  for (const Setting& child : table.children) {
    if (same_word(child.key, key)) return &child;
  }
  return nullptr;
}

std::span<const Setting> items_of(const Setting& table, std::string_view key) {
  const Setting* value = find(table, key);
  if (value == nullptr) return {};
  if (value->kind == Kind::list) return value->children;
  return {value, 1};
}

std::string show(Pages pages) { return format_size(to_bytes(pages)); }

ValueReader::ValueReader(std::string_view file, std::string_view kind, std::string_view name)
    : file_(file), table_(name.empty() ? "" : fmt::format("{} \"{}\": ", kind, excerpt(name))) {}

void ValueReader::fail(const Setting& at, std::string_view problem) const {
  throw Error("{}:{}: {}{}", file_, std::max(at.line, 1U), table_, problem);
}

void ValueReader::reject(const Setting& value, std::string_view problem) const {
  fail(value, fmt::format("{} {}", show_setting(value), problem));
}

void ValueReader::check_keys(const Setting& table, Words valid) const {
  for (const Setting& child : table.children) {
    if (!is_among(child.key, valid)) {
      fail(child,
           fmt::format("unknown key \"{}\"; {}", excerpt(child.key), cure(child.key, valid)));
    }
    if (const Setting* first = find(table, child.key); first != &child) {
      fail(child, fmt::format("\"{}\" repeats \"{}\" of line {}; keep one spelling", child.key,
                              first->key, first->line));
    }
  }
}

Bytes ValueReader::size(const Setting& value) const {
  const auto size = value.kind == Kind::other ? std::nullopt : parse_size(value.text);
  if (!size) reject(value, R"(is not a size; write it like "512K", "64M" or "1.5G")");
  return *size;
}

Pages ValueReader::share(const Setting& value, Pages budget) const {
  const std::string_view text = value.text;
  if (!text.ends_with('%')) return whole_pages(size(value));
  const double percent =
      parse_number<double>(text.substr(0, text.find_last_not_of(' ', text.size() - 2) + 1))
          .value_or(0);
  if (!(percent > 0 && percent <= 100)) {
    reject(value, "is not a share above 0% and up to 100%; write it like \"25%\"");
  }
  return Pages{static_cast<std::uint64_t>(static_cast<double>(budget.count) * percent / 100)};
}

Pages ValueReader::section_size(const Setting& value, Pages line, Pages budget) const {
  const Pages size = share(value, budget);
  if (size < line * kFewestSectionLines) {
    reject(value, fmt::format("holds fewer than {} lines of {}; give it at least {}",
                              kFewestSectionLines, show(line), show(line * kFewestSectionLines)));
  }
  return size;
}

bool ValueReader::truth(const Setting& value) const {
  if (!same_word(value.text, "true") && !same_word(value.text, "false"))
    reject(value, "must be true or false");
  return same_word(value.text, "true");
}

std::string ValueReader::name(const Setting& value) const {
  if (value.kind != Kind::text || value.text.empty()) reject(value, "must be a name in quotes");
  if (value.text.size() > config_limits::kLongestName) {
    reject(value, fmt::format("is over {} bytes long; shorten it", config_limits::kLongestName));
  }
  if (printable(value.text) != value.text) reject(value, "has a control character; remove it");
  return value.text;
}

std::string ValueReader::choice(const Setting& value, Words valid) const {
  if (!is_among(value.text, valid)) reject(value, "is unknown; " + suggestion(value.text, valid));
  return std::string(nearest(value.text, valid));
}

std::size_t ValueReader::position(const Setting& at, std::string_view kind, std::string_view word,
                                  Words names) const {
  const auto found = std::ranges::find_if(names, [&](auto name) { return same_word(name, word); });
  if (found == names.end()) {
    const std::string shown = excerpt(word);
    const std::string meant = excerpt(nearest(shown, names));
    fail(at, fmt::format("no {} is named \"{}\"; {}", kind, shown,
                         meant.empty() ? "add it, or correct the name"
                                       : fmt::format("did you mean \"{}\"?", meant)));
  }
  return static_cast<std::size_t>(found - names.begin());
}

}  // namespace far::config
