#include "base/text.h"

#include <array>
#include <random>

#include "base/size.h"
#include "tests/support/catch.h"

namespace far {
namespace {

TEST_CASE("a percentage is read however it is spelled, and never becomes zero") {
  for (const char* text : {"2.5", "2.5%", " 02.50 %\r\n"}) {
    CHECK(parse_percentage(text, percent(50)) == Percentage{25'000});
  }
  CHECK(parse_percentage("0.0000001", percent(50)) == Percentage{1});
  CHECK(parse_percentage("50", percent(50)) == percent(50));
  for (const char* text : {"", "%", "-1", "50.0001", "5%%", "1e1", "nan", "5M"}) {
    CHECK_FALSE(parse_percentage(text, percent(50)));
  }
}

TEST_CASE("a size is read however it is spelled") {
  for (const char* text : {"1610612736", "1610612736B", "1536M", "1536mb", "1.5g", "1.5 GiB",
                           "1.50Gi", " 1572864k\r\n"}) {
    CAPTURE(text);
    CHECK(parse_size(text) == mib(1536));
  }
  CHECK(parse_size("0") == Bytes{});
  CHECK(parse_size(".5k") == Bytes{512});
  CHECK(parse_size("1024P") == Bytes{1ULL << 60U});
}

TEST_CASE("what is not a size, or is over an exbibyte, is refused") {
  for (const char* text : {"", " ", "M", ".", ".M", "-1M", "1.5", "1,5G", "1.2.3M", "1MM", "1X",
                           "1 2", "0x10", "1e3", "25%", "1025P", "18446744073709551617"}) {
    CAPTURE(text);
    CHECK_FALSE(parse_size(text));
  }
}

TEST_CASE("sizes are shown in the largest unit that fits") {
  CHECK(format_size(Bytes{}) == "0 B");
  CHECK(format_size(Bytes{1023}) == "1023 B");
  CHECK(format_size(mib(96)) == "96 MiB");
  CHECK(format_size(mib(1536)) == "1.5 GiB");
  CHECK(format_size(Bytes{UINT64_MAX}) == "16 EiB");
}

TEST_CASE("any size reads back exactly from its digits, and within rounding from its display") {
  std::mt19937_64 dice(1);
  for (int round = 0; round < 5000; ++round) {
    const std::uint64_t bits = dice();
    const Bytes size{bits >> (5 + dice() % 59)};
    CAPTURE(size.count);
    REQUIRE(parse_size(std::to_string(size.count)) == size);
    const Bytes shown = parse_size(format_size(size)).value();
    REQUIRE(shown.beyond(size) + size.beyond(shown) <= size / 19);
  }
}

TEST_CASE("printable text has no control character, and is otherwise unchanged") {
  CHECK(printable("caf\xc3\xa9 {} %s") == "caf\xc3\xa9 {} %s");
  CHECK(printable(std::string_view("a\n\x1b\x7f\0", 5)) == R"(a\x0a\x1b\x7f\x00)");
  for (int code = 0; code < 256; ++code) {
    const std::string letter(1, static_cast<char>(code));
    CHECK((printable(letter) == letter) == (code >= 0x20 && code != 0x7f));
  }
}

TEST_CASE("a word with one slip, in any letter case, is nearest to the word that was meant") {
  constexpr auto kWords = std::to_array<std::string_view>({"stride", "readahead", "leap", "auto"});
  CHECK(nearest("LEAP", kWords) == "leap");
  CHECK(nearest("leap", {}).empty());
  std::mt19937 dice(2);
  for (int round = 0; round < 1000; ++round) {
    const std::string_view meant = kWords[dice() % kWords.size()];
    std::string typed(meant);
    const std::size_t at = dice() % typed.size();
    const std::size_t removed = dice() % 2;
    const std::size_t added = dice() % 2;
    typed.replace(at, removed, added, static_cast<char>('A' + dice() % 26));
    CAPTURE(typed);
    REQUIRE(nearest(typed, kWords) == meant);
  }
}

TEST_CASE("only a word that is close has a nearest one") {
  constexpr auto kWords = std::to_array<std::string_view>({"line", "size", "replace", "--local"});
  CHECK(nearest("lien", kWords) == "line");
  CHECK(nearest("replacement", kWords) == "replace");
  CHECK(nearest("max_size", kWords) == "size");
  CHECK(nearest("-locl", kWords) == "--local");
  for (const char* word : {"", "x", "--", "colour", "replicas_wanted", "--help", "limit"}) {
    CHECK(nearest(word, kWords).empty());
  }
}

}  // namespace
}  // namespace far
