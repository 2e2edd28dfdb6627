#include "policies/job_config.h"

#include <fmt/core.h>

#include "base/error.h"
#include "base/text.h"
#include "proto/shim_messages.h"
#include "tests/policies/simulation.h"
#include "tests/support/catch.h"

namespace far::test {
namespace {

static_assert(config_limits::kMostSections == shim::kMostSections);
static_assert(config_limits::kLongestName == shim::kLongestName);
static_assert(config_limits::kLongestText == shim::kLongestConfig);

constexpr std::string_view kExample = R"(local = "256M"

[[section]]                  # the first match wins
name = "edges"
match = { min_size = "64M", max_size = "1.5g", site = "Graph::load" }
size = "8M"
line = "1M"
ways = 1
replace = "fifo"
prefetch = "none"

[[section]]
name = "default"
prefetch = "leap"
)";

JobConfig parse(std::string_view text) {
  return ConfigFile(text, "far.toml").for_budget({.fallback = mib(64)});
}

std::string error_of(std::string_view text) {
  try {
    parse(text);
  } catch (const Error& error) {
    return error.what();
  }
  return "accepted";
}

void check_error(const std::string& text, int line, std::initializer_list<const char*> parts) {
  const std::string error = error_of(text);
  CAPTURE(text.substr(0, 200), error);
  CHECK(error.starts_with(fmt::format("far.toml:{}: ", line)));
  for (const char* part : parts) {
    CAPTURE(part);
    CHECK(error.find(part) != std::string::npos);
  }
}

/// The settings start on line 3.
std::string section(std::string_view settings, std::string_view name = "a") {
  return fmt::format("[[section]]\nname = \"{}\"\n{}\n", name, settings);
}

std::string repeated(std::string_view text, int times) {
  std::string all;
  while (times-- > 0) all += text;
  return all;
}

void check_is_example(const JobConfig& config) {
  CHECK(config.local == to_pages(mib(256)));
  REQUIRE(config.sections.size() == 2);
  CHECK(config.sections[0].name == "default");
  CHECK(config.sections[0].prefetch == "leap");
  const SectionConfig& edges = config.sections[1];
  CHECK(edges.name == "edges");
  CHECK(edges.match.value().min_size == mib(64));
  CHECK(edges.match.value().max_size == mib(1536));
  CHECK(edges.match.value().site == "Graph::load");
  CHECK(edges.size == to_pages(mib(8)));
  CHECK(edges.line == to_pages(mib(1)));
  CHECK(edges.ways == 1);
  CHECK(edges.replace == "fifo");
  CHECK(edges.prefetch == "none");
}

TEST_CASE("a config gives every setting, with the default section first") {
  check_is_example(parse(kExample));
}

TEST_CASE("an empty config is one default section") {
  const JobConfig config = parse("");
  REQUIRE(config.sections.size() == 1);
  const SectionConfig& only = config.sections[0];
  CHECK(only.name == "default");
  CHECK((!only.size && !only.match && only.line == Pages{1} && only.ways == 0));
  CHECK((only.replace == "s3-fifo" && only.prefetch == "auto"));
}

TEST_CASE("a config reads the same as people type it") {
  check_is_example(
      parse("\xef\xbb\xbfLocal = 268435456\r\n[[Section]]\r\nNAME = 'edges'\r\nSize = '3.125 %'\r\n"
            "line = \"1 MiB\"\r\nways = \"1\"\r\nreplace = \"FIFO\"\r\nprefetch = \"None\"\r\n"
            "[Section.Match]\r\nMin_Size = '64mi'\r\nmax_size = '1.5G'\r\nsite = 'Graph::load'\r\n"
            "[[Section]]\r\nname = 'Default'\r\nways = 'Full'\r\nprefetch = 'LEAP'"));
  CHECK(parse("[section]\nname = 'one'").sections.size() == 2);
}

TEST_CASE("a given budget wins over the file, and the file over the fallback") {
  const std::string text = "local = '8M'\n" + section("size = '25%'");
  CHECK(parse("").local == to_pages(mib(64)));
  CHECK(parse(text).local == to_pages(mib(8)));
  const JobConfig given = ConfigFile(text, "far.toml").for_budget({.given = mib(32)});
  CHECK(given.local == to_pages(mib(32)));
  CHECK(given.sections[1].size == to_pages(mib(8)));
  CHECK_THROWS_AS(ConfigFile("", "far.toml").for_budget({.given = kib(512)}), Error);
}

TEST_CASE("an error names the file, line and key, and the nearest valid choice") {
  check_error("\nlocl = '1G'", 2, {"locl", "mean \"local\""});
  check_error("colour = 'red'", 1, {"unknown key \"colour\"; use one of: "});
  check_error(section("prefetch = 'magic'"), 3, {"is unknown; use one of: "});
  check_error("[[sections]]", 1, {"mean \"section\""});
  check_error(section("prefech = 'leap'"), 3, {"section \"a\"", "mean \"prefetch\""});
  check_error(section("match = { minsize = 1 }"), 3, {"minsize", "mean \"min_size\""});
  check_error(section("prefetch = 'strid'"), 3, {"prefetch = \"strid\"", "mean \"stride\""});
  check_error(section("replace = 'drop_behind'"), 3, {"replace", "mean \"drop-behind\""});
  check_error(section("line = '3000'"), 3, {"line = \"3000\"", "from 64 to 2M", "\"2 KiB\""});
  check_error(section("line = '4M'"), 3, {"\"2 MiB\""});
  check_error(section("local = '1G'"), 3, {"local", "before the first [[section]]"});
  check_error(section("site = 'load'"), 3, {"match = { site"});
  check_error("local = 256M", 1, {"local = 256M", "in quotes"});
}

TEST_CASE("a value that makes no sense is refused") {
  for (const char* setting :
       {"ways = 0", "ways = -1", "ways = 1.5", "ways = 'ful'", "ways = 5000000000", "size = -4096",
        "size = 1.5", "size = true", "size = ['8M']", "size = '0%'", "size = '101%'", "size = '%'",
        "size = 'nan%'", "line = 0", "match = 'load'", "match = { site = '' }", "prefetch = 1",
        "match = { min_size = '2M', max_size = '1M' }", "Name = 'b'"}) {
    check_error(section(setting), 3, {"section \""});
  }
  check_error("local = 256", 1, {"at least 1 MiB"});
  check_error("section = 1", 1, {"[[section]]"});
  check_error("[[section]]\nline = '4K'", 1, {"no name"});
  check_error(section("") + section("", "A"), 5, {"line 1 has this name"});
  check_error(section("match = { min_size = 1 }", "default"), 3, {"remove match"});
  check_error(section("", "a\\nb"), 2, {"a\\x0ab", "control character"});
}

TEST_CASE("a line under a page is read as people type it, and leaves the pages' own settings") {
  const auto [text, size] = GENERATE(table<std::string, std::uint64_t>({{"64", 64},
                                                                        {"'256'", 256},
                                                                        {"'256b'", 256},
                                                                        {"'1k'", 1024},
                                                                        {"'0.5K'", 512},
                                                                        {"'2K'", 2048}}));
  const auto [ways, count] = GENERATE(table<std::string, std::uint32_t>(
      {{"", 0}, {"ways = 'full'", 0}, {"ways = 1", 1}, {"ways = 16", 16}}));
  CAPTURE(text, ways);
  const SectionConfig rows = parse(section("line = " + text + "\n" + ways)).sections.at(1);
  CHECK((rows.line_size() == Bytes{size} && rows.short_line() == Bytes{size}));
  CHECK(rows.short_lines.value().ways == count);
  CHECK((rows.line == Pages{1} && rows.ways == 0));
}

TEST_CASE("a short line is a power of two from 64, with at most 16 ways") {
  check_error(section("line = 32"), 3, {"line = 32", "from 64 to 2M", "mean \"64 B\""});
  check_error(section("line = 100"), 3, {"line = 100", "power of two", "mean \"128 B\""});
  CHECK(parse(section("line = '128 B'")).sections.at(1).short_line() == Bytes{128});
  check_error(section("line = 256\nways = 17"), 4, {"ways = 17", "up to 16"});
  const SectionConfig pages = parse(section("line = '4K'\nways = 17")).sections.at(1);
  CHECK((!pages.short_lines && pages.ways == 17));
}

TEST_CASE("offload is off unless a section asks for it, and needs whole pages") {
  CHECK_FALSE(parse(section("line = '4K'")).sections.at(1).offload);
  CHECK_FALSE(parse(section("offload = false")).sections.at(1).offload);
  CHECK(parse(section("offload = true")).sections.at(1).offload);
  CHECK(parse(section("offload = 'True'")).sections.at(1).offload);
  check_error(section("offload = 2"), 3, {"offload = 2", "true or false"});
  check_error(section("line = 256\noffload = true"), 4, {"needs a line of 4K"});
}

TEST_CASE("phases size a section with short lines, which must still hold four pages") {
  const auto with_phase = [](std::string_view size) {
    return section("line = 256\nsize = '8M'") +
           fmt::format("[[phase]]\nname = 'look'\nuse = {{ a = '{}' }}\n", size);
  };
  const JobConfig config = parse(with_phase("50%"));
  CHECK(config.sections.at(1).short_line() == Bytes{256});
  CHECK(config.phases.at(0).sizes.at(1) == to_pages(mib(32)));
  check_error(with_phase("1K"), 7, {"at least 16 KiB"});
  check_error(section("line = 256\nsize = '1K'"), 4, {"at least 16 KiB"});
}

TEST_CASE("sections must fit the budget and hold four lines") {
  const std::string half = section("size = '50%'");
  check_error(half + section("size = '33M'", "b"), 6, {"65 MiB", "over the budget of 64 MiB"});
  check_error(half + section("size = '50%'", "b"), 6, {"leaves 0 B", "\"default\""});
  check_error(section("size = '60M'") + section("line = '2M'", "b"), 3, {"leaves 4 MiB"});
  check_error(section("size = '3M'\nline = '1M'"), 3, {"at least 4 MiB"});
  check_error("local = '4M'\n" + section("line = '2M'", "default"), 4, {"needs 8 MiB"});
  CHECK(error_of(half + section("size = '50%'", "default")) == "accepted");
}

TEST_CASE("a config is accepted up to each limit and refused past it") {
  std::string many;
  for (int count = 1; count < 32; ++count) many += section("", std::to_string(count));
  CHECK(parse(many + section("", "default")).sections.size() == 32);
  check_error(many + section("", "more"), 94, {"at most 32"});

  CHECK(error_of(section("", std::string(255, 'n'))) == "accepted");
  check_error(section("", std::string(256, 'n')), 2, {"255 bytes"});
  CHECK(error_of("#" + std::string(65535, '.')) == "accepted");
  check_error("#" + std::string(65536, '.'), 1, {"64 KiB"});
}

TEST_CASE("deep nesting is refused before it can overflow the stack") {
  const std::string dotted = repeated("a.", 30000) + "a";
  for (const std::string& text : {dotted + " = 1", "[" + dotted + "]", "a = {" + dotted + " = 1}",
                                  "a = " + repeated("[", 60000), "a = " + repeated("{a=", 20000),
                                  "a = " + repeated("[", 200) + repeated("]", 200)}) {
    check_error(text, 1, {"nested"});
  }
}

std::string damaged(Dice& dice) {
  constexpr auto kPieces = std::to_array<std::string_view>({"[",
                                                            "]",
                                                            "[[",
                                                            "{",
                                                            "}",
                                                            "\"",
                                                            "'",
                                                            "\"\"\"",
                                                            "=",
                                                            ".",
                                                            ",",
                                                            "\n",
                                                            "\r",
                                                            "\\",
                                                            "#",
                                                            " ",
                                                            "%",
                                                            "0",
                                                            "-",
                                                            "9999",
                                                            "\xff",
                                                            "\xc3\xa9",
                                                            "\xc2\xbd",
                                                            "\xe3\x81\x82",
                                                            "0x",
                                                            "1e9",
                                                            "inf",
                                                            "\\u",
                                                            "12:30:00",
                                                            "2020-01-01T",
                                                            "\xef\xbb\xbf",
                                                            {"\0", 1}});
  std::string text(kExample);
  for (std::int64_t edits = 1 + dice.below(3); edits > 0; --edits) {
    text.replace(dice.below(std::ssize(text)), dice.below(4), kPieces[dice.below(kPieces.size())]);
  }
  return text;
}

bool is_sound(const JobConfig& config) {
  Pages total;
  for (const SectionConfig& each : config.sections) {
    const Pages least = each.line * kFewestSectionLines;
    if (each.size.value_or(least) < least) return false;
    total += each.size.value_or(least);
  }
  return total <= config.local && config.sections.at(0).name == "default";
}

TEST_CASE("a damaged config is either sound or refused in one line that names the file") {
  Dice dice(1);
  int accepted = 0;
  for (int round = 0; round < 20000; ++round) {
    const std::string text = damaged(dice);
    const std::string error = error_of(text);
    CAPTURE(round, text, error);
    if (error == "accepted") {
      ++accepted;
      REQUIRE(is_sound(parse(text)));
    } else {
      REQUIRE((error.starts_with("far.toml:") && printable(error) == error));
    }
  }
  CHECK(accepted > 100);
}

}  // namespace
}  // namespace far::test
