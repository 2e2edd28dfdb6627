#include "cli/tune/profile_file.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/words.h"
#include "cli/files.h"
#include "policies/config_types.h"
#include "policies/tuning/stretches.h"
#include "proto/shim_profile.h"

namespace far::cli {
namespace {

using Json = nlohmann::ordered_json;
using namespace tuning;

constexpr std::string_view kFormat = "far profile";
constexpr int kVersion = 1;
constexpr Bytes kLargestFile = mib(256);
constexpr double kLargestNumber = 1e17;
constexpr int kDeepest = 8;
constexpr int kCurveSteps = 16;

std::uint64_t bytes_of(double pages) { return std::llround(pages * kPageSize); }

Json call_json(const Call& call) {
  return {{"module", call.module}, {"offset", call.offset}, {"function", call.function}};
}

Json function_json(const Function& function) {
  Json json = call_json(function.place);
  json["misses"] = function.misses;
  json["share"] = function.share;
  json["symbols"] = function.symbols;
  return json;
}

Json object_json(const Profile& profile, std::size_t number) {
  const Object& object = profile.objects[number];
  Json calls = Json::array();
  for (const Call& call : object.calls) calls.push_back(call_json(call));
  Json curve = Json::array();
  for (int step = 0; step <= kCurveSteps; ++step) {
    curve.push_back(profile.miss_ratio(number, object.size * step / kCurveSteps));
  }
  Json json{{"name", object.label()},
            {"context", fmt::format("{:016x}", object.context)},
            {"calls", calls},
            {"min_size_bytes", object.min_size.count},
            {"rival_allocations", object.rival_allocations},
            {"size_bytes", bytes_of(object.size)},
            {"born_seconds", object.born},
            {"died_seconds", object.died},
            {"misses", object.misses},
            {"stall_seconds", object.stall},
            {"share_written", object.written},
            {"stride_pages", object.stride},
            {"pattern", name_of(profile.pattern(number))},
            {"miss_ratios", curve},
            {"fetches_by_line", object.lines}};
  if (!object.section.empty()) json["section"] = object.section;
  if (object.rows) {
    json["rows"] = {{"size_bytes", object.rows->size.count},
                    {"share_of_page", object.rows->of_page},
                    {"share_of_fetches", object.rows->of_fetches}};
  }
  if (object.short_line() != Bytes{}) json["short_line_bytes"] = object.short_line().count;
  return json;
}

Json stretch_json(const Stretch& stretch) {
  Json uses = Json::array();
  for (const Use& use : stretch.uses) {
    Json footprint = Json::array();
    if (use.active) {
      for (const double pages : use.footprint.pages) footprint.push_back(bytes_of(pages));
    }
    uses.push_back({{"object", use.object},
                    {"size_bytes", bytes_of(use.size)},
                    {"active", use.active},
                    {"allocated", use.allocated},
                    {"freed", use.freed},
                    {"fresh_bytes", bytes_of(use.fresh)},
                    {"share_prefetched", use.prefetched},
                    {"footprint_bytes", footprint}});
  }
  return {{"start_seconds", stretch.start}, {"end_seconds", stretch.end}, {"uses", uses}};
}

double checked(const Json& value, std::string_view key, double most) {
  if (!value.is_number() || value < 0 || value > most) {
    throw Error("\"{}\" is not a number from 0 to {}", key, most);
  }
  return value;
}

double number(const Json& table, const char* key, double most = kLargestNumber) {
  return checked(table.at(key), key, most);
}

const Json& list(const Json& table, const char* key, std::size_t least, std::size_t most) {
  const Json& items = table.at(key);
  if (!items.is_array() || items.size() < least || items.size() > most) {
    throw Error("\"{}\" is not a list of {} to {} items", key, least, most);
  }
  return items;
}

template <std::size_t Count>
void read_numbers(const Json& table, const char* key, double unit,
                  std::array<double, Count>& numbers, double most = kLargestNumber) {
  const Json& items = list(table, key, Count, Count);
  for (std::size_t at = 0; at < Count; ++at) numbers[at] = checked(items[at], key, most) / unit;
}

Call read_call(const Json& json) {
  return {json.at("module"), json.at("offset"), json.at("function")};
}

Function read_function(const Json& json) {
  Function function{read_call(json), number(json, "misses"), number(json, "share", 1)};
  if (json.contains("symbols")) function.symbols = list(json, "symbols", 0, kMostSymbols);
  return function;
}

RowUse read_rows(const Json& json) {
  return {Bytes{static_cast<std::uint64_t>(number(json, "size_bytes"))},
          number(json, "share_of_page", 1), number(json, "share_of_fetches", 1)};
}

Object read_object(const Json& json) {
  const auto context = parse_number<std::uint64_t>(json.at("context").get<std::string>(), 16);
  if (!context) throw Error("\"context\" is not a hexadecimal number");
  Object object{.context = *context,
                .min_size = Bytes{static_cast<std::uint64_t>(number(json, "min_size_bytes"))},
                .rival_allocations = number(json, "rival_allocations"),
                .size = number(json, "size_bytes") / kPageSize,
                .born = number(json, "born_seconds"),
                .died = number(json, "died_seconds"),
                .misses = number(json, "misses"),
                .stall = number(json, "stall_seconds"),
                .written = number(json, "share_written", 1),
                .stride = json.at("stride_pages").get<std::int32_t>()};
  for (const Json& call : list(json, "calls", 0, 16)) object.calls.push_back(read_call(call));
  read_numbers(json, "fetches_by_line", 1, object.lines);
  if (json.contains("rows")) object.rows = read_rows(json.at("rows"));
  object.section = json.value("section", "");
  if (object.section.size() > config_limits::kLongestName) {
    throw Error("\"section\" is over {} bytes long", config_limits::kLongestName);
  }
  return object;
}

Stretch read_stretch(const Json& json, std::size_t objects) {
  Stretch stretch{number(json, "start_seconds"), number(json, "end_seconds")};
  for (const Json& item : list(json, "uses", 0, objects)) {
    Use use{.object =
                static_cast<std::size_t>(number(item, "object", static_cast<double>(objects - 1))),
            .size = number(item, "size_bytes") / kPageSize,
            .active = item.at("active"),
            .allocated = item.at("allocated"),
            .freed = item.at("freed"),
            .fresh = number(item, "fresh_bytes") / kPageSize,
            .prefetched = number(item, "share_prefetched", 1)};
    if (use.active) read_numbers(item, "footprint_bytes", kPageSize, use.footprint.pages);
    stretch.uses.push_back(use);
  }
  return stretch;
}

Profile read_profile(const Json& json) {
  constexpr double kSlowestMiss = 60;
  if (!json.is_object() || json.value("format", "") != kFormat) throw Error("it has no \"format\"");
  if (json.at("version") != kVersion) {
    throw Error("its version is {}, and this far reads version {}", json.at("version").dump(),
                kVersion);
  }
  Profile profile{.command = json.at("command"),
                  .budget = whole(number(json, "local_bytes") / kPageSize),
                  .seconds = number(json, "seconds")};
  if (to_bytes(profile.budget) < kSmallestBudget) throw Error("\"local_bytes\" is too small");
  read_numbers(json, "miss_seconds_by_line", 1, profile.link.miss, kSlowestMiss);
  for (const Json& object : list(json, "objects", 1, shim::ContextTable::kMostObjects + 1)) {
    profile.objects.push_back(read_object(object));
  }
  for (const Json& stretch : list(json, "stretches", 1, kMostStretches)) {
    profile.stretches.push_back(read_stretch(stretch, profile.objects.size()));
  }
  if (!json.contains("functions")) return profile;
  for (const Json& item : list(json, "functions", 0, kMostFunctions)) {
    profile.functions.push_back(read_function(item));
  }
  return profile;
}

}  // namespace

std::string profile_text(const Profile& profile) {
  Json json{{"format", kFormat},          {"version", kVersion},
            {"command", profile.command}, {"local_bytes", to_bytes(profile.budget).count},
            {"seconds", profile.seconds}, {"miss_seconds_by_line", profile.link.miss}};
  for (std::size_t object = 0; object < profile.objects.size(); ++object) {
    json["objects"].push_back(object_json(profile, object));
  }
  for (const Stretch& stretch : profile.stretches)
    json["stretches"].push_back(stretch_json(stretch));
  for (const Function& function : profile.functions) {
    json["functions"].push_back(function_json(function));
  }
  return json.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

Profile load_profile(const std::filesystem::path& path) {
  const std::string text = read_file(path, kLargestFile);
  const auto refuse_depth = [](int depth, Json::parse_event_t, Json&) {
    if (depth > kDeepest) throw Error("it is nested too deeply");
    return true;
  };
  try {
    return read_profile(Json::parse(text, refuse_depth));
  } catch (const std::exception& error) {
    throw Error("{} is not a usable profile: {}; make a new one with far profile", path.string(),
                std::string_view(error.what()).substr(0, 200));
  }
}

}  // namespace far::cli
