#include "cli/control/table.h"

#include <fmt/core.h>

#include <cwchar>

#include "base/text.h"

namespace far::cli {
namespace {

struct Glyph {
  std::string text;
  std::size_t width = 0;
};

/// These turn the text that follows around, other columns included.
bool reorders(wchar_t letter) {
  return (letter >= L'\x202a' && letter <= L'\x202e') ||
         (letter >= L'\x2066' && letter <= L'\x2069');
}

Glyph take_glyph(std::string_view& rest) {
  wchar_t letter = 0;
  std::mbstate_t state{};
  const std::size_t length = std::mbrtowc(&letter, rest.data(), rest.size(), &state);
  const int width = length > 0 && length <= rest.size() ? ::wcwidth(letter) : -1;
  if (width < 0 || reorders(letter)) {
    const std::string escape = fmt::format("\\x{:02x}", static_cast<unsigned char>(rest.front()));
    rest.remove_prefix(1);
    return {escape, escape.size()};
  }
  Glyph glyph{std::string(rest.substr(0, length)), static_cast<std::size_t>(width)};
  rest.remove_prefix(length);
  return glyph;
}

std::size_t width_of(std::string_view text) {
  std::size_t width = 0;
  while (!text.empty()) width += take_glyph(text).width;
  return width;
}

}  // namespace

std::string shown(std::string_view text, std::size_t columns) {
  const bool cut = width_of(text) > columns;
  std::string result;
  for (std::size_t width = cut ? 1 : 0; !text.empty();) {
    const Glyph glyph = take_glyph(text);
    width += glyph.width;
    if (width > columns) break;
    result += glyph.text;
  }
  return cut ? result + '+' : result;
}

std::string size_text(std::uint64_t bytes) { return format_size(Bytes{bytes}); }

Table::Table(std::vector<Column> columns) : columns_(std::move(columns)) {
  std::vector<std::string>& titles = rows_.emplace_back();
  for (const Column& column : columns_) titles.push_back(column.title);
}

void Table::add(const std::vector<std::string>& cells) {
  std::vector<std::string>& row = rows_.emplace_back();
  for (std::size_t column = 0; column < columns_.size(); ++column) {
    row.push_back(shown(cells.at(column), columns_[column].widest));
  }
}

std::vector<std::string> Table::lines() const {
  std::vector<std::string> lines(rows_.size());
  for (std::size_t column = 0; column < columns_.size(); ++column) {
    std::size_t width = 0;
    for (const auto& row : rows_) width = std::max(width, width_of(row[column]));
    for (std::size_t row = 0; row < rows_.size(); ++row) {
      const std::string& cell = rows_[row][column];
      const std::string padding(width - width_of(cell), ' ');
      lines[row] += column == 0 ? "" : "  ";
      lines[row] += columns_[column].align == Align::left ? cell + padding : padding + cell;
    }
  }
  for (std::string& line : lines) line.erase(line.find_last_not_of(' ') + 1);
  return lines;
}

void Table::print() const {
  for (const std::string& line : lines()) fmt::print("{}\n", line);
}

}  // namespace far::cli
