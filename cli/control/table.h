#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace far::cli {

/// Users' text with escapes for all that a terminal would act on or could not show, cut to at most
/// `columns`. LC_CTYPE must be UTF-8.
std::string shown(std::string_view text, std::size_t columns = SIZE_MAX);

std::string size_text(std::uint64_t bytes);

/// Text in aligned columns.
class Table {
 public:
  enum class Align : bool { left, right };
  struct Column {
    std::string title;
    Align align = Align::left;
    std::size_t widest = SIZE_MAX;
  };

  explicit Table(std::vector<Column> columns);

  /// One cell for each column; further ones are left out. They may hold anything.
  void add(const std::vector<std::string>& cells);
  /// The titles come first.
  std::vector<std::string> lines() const;
  void print() const;

 private:
  std::vector<Column> columns_;
  std::vector<std::vector<std::string>> rows_;
};

inline constexpr Table::Align kRight = Table::Align::right;

}  // namespace far::cli
