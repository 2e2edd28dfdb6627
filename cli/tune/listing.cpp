#include "cli/tune/listing.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/text.h"
#include "cli/tune/html_report.h"

namespace far::cli {
namespace {

using tuning::Profile;

constexpr std::size_t kObjectsListed = 20;
constexpr std::size_t kFunctionsListed = 10;

void list_objects(const Profile& profile, std::FILE* stream) {
  fmt::print(stream, "{:<16}  {:>10}  {:>9}  {:>8}  {:>7}  {:<10}  {}\n", "CONTEXT", "SIZE",
             "MISSES", "STALL", "WRITTEN", "PATTERN", "ALLOCATED BY");
  for (std::size_t at = 0; at < std::min(profile.objects.size(), kObjectsListed); ++at) {
    const tuning::Object& object = profile.objects[at];
    fmt::print(stream, "{:<16}  {:>10}  {:>9.0f}  {:>6.2f} s  {:>6.0f}%  {:<10}  {}\n",
               object.has_context() ? fmt::format("{:016x}", object.context) : "",
               tuning::format_pages(object.size), object.misses, object.stall, object.written * 100,
               name_of(profile.pattern(at)), printable(object.label()));
  }
  const char* gap = "\n";
  for (const std::string& finding : describe_rows(profile)) {
    fmt::print(stream, "{}{}\n", std::exchange(gap, ""), printable(finding));
  }
}

void list_functions(const Profile& profile, std::FILE* stream) {
  constexpr std::string_view kRow = "{:>9}  {:>5}  {:<24}  {}\n";
  if (profile.functions.empty()) return;
  fmt::print(stream, "\n");
  fmt::print(stream, kRow, "MISSES", "SHARE", "MODULE", "FUNCTION");
  for (std::size_t at = 0; at < std::min(profile.functions.size(), kFunctionsListed); ++at) {
    const auto& [place, misses, share, symbols] = profile.functions[at];
    fmt::print(stream, kRow, std::llround(misses), fmt::format("{:.0f}%", share * 100),
               printable(place.module), printable(place.label()));
  }
}

}  // namespace

void list_profile(const Profile& profile, std::FILE* stream) {
  list_objects(profile, stream);
  list_functions(profile, stream);
}

}  // namespace far::cli
