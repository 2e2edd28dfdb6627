#include "cli/report.h"

#include <fcntl.h>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/files.h"
#include "base/log.h"
#include "base/text.h"

namespace far::cli {
namespace {

using Json = nlohmann::json;

std::uint64_t count_in(const Json& object, const char* key) {
  return object.value(key, std::uint64_t{0});
}

std::string size_in(const Json& object, const char* key) {
  return format_size(Bytes{count_in(object, key)});
}

void warn_of_unmatched(const Json& stats) {
  std::string names;
  for (const Json& section : stats.at("sections")) {
    if (!section.value("matched_nothing", false)) continue;
    names += fmt::format("{}\"{}\"", names.empty() ? "" : ", ", section.value("name", ""));
  }
  if (names.empty() || count_in(stats, "processes") == 0) return;
  log::warning("these sections matched nothing: {}; is the config for another build or input?",
               names);
}

void print_summary(const Json& stats) {
  if (count_in(stats, "processes") == 0) {
    fmt::print(stderr,
               "far: peak {} resident, of {} allowed; no process used far memory; a heap "
               "under --min-heap stays local\n",
               size_in(stats, "peak_resident_bytes"), size_in(stats, "local_budget_bytes"));
    return;
  }
  fmt::print(stderr,
             "far: peak {} resident, with {} of heap local of {} allowed; wrote {} and fetched "
             "{} over {}\n",
             size_in(stats, "peak_resident_bytes"), size_in(stats, "peak_local_bytes"),
             size_in(stats, "local_budget_bytes"), size_in(stats, "written_bytes"),
             size_in(stats, "fetched_bytes"), printable(stats.value("transport", "")));
  for (const Json& section : stats.at("sections")) {
    // Rows raise no faults, which would leave the stall unexplained.
    const std::string lines =
        count_in(section, "line_fetched_bytes") == 0
            ? ""
            : fmt::format("; fetched {} in lines of {}", size_in(section, "line_fetched_bytes"),
                          size_in(section, "line_bytes"));
    fmt::print(stderr, "far: section \"{}\": {} faults, {} waited for a node{}; stalled {:.2f} s\n",
               printable(section.value("name", "")), count_in(section, "faults"),
               count_in(section, "remote_faults"), lines, section.value("stall_seconds", 0.0));
  }
  if (count_in(stats, "runahead_runs") == 0) return;
  fmt::print(stderr, "far: runahead asked for {} pages in {} runs, which took {:.2f} s\n",
             count_in(stats, "runahead_pages"), count_in(stats, "runahead_runs"),
             stats.value("runahead_seconds", 0.0));
}

}  // namespace

bool has_fetched(const std::string& stats_json) {
  return count_in(Json::parse(stats_json), "fetched_bytes") > 0;
}

Report::Report(std::string stats_path) : path_(std::move(stats_path)) {
  if (path_.empty()) return;
  // Appending keeps the command's output, where the path is /dev/stdout.
  file_ = open_fd(path_, O_WRONLY | O_CREAT | O_TRUNC | O_APPEND, "write the stats to", 0666);
}

void Report::deliver(const std::string& stats_json, const shim::Concerns& printed) const {
  if (file_.valid()) {
    const Status status = Status::of_call(::dprintf(file_.get(), "%s\n", stats_json.c_str()));
    require(status, "write the stats to " + path_);
  }
  const Json stats = Json::parse(stats_json);
  for (const Json& warning : stats.value("warnings", Json::array())) {
    const auto text = warning.get<std::string>();
    const auto is_same = [&](const auto& known) { return known.view() == text; };
    if (std::ranges::none_of(printed.texts, is_same)) log::warning("{}", text);
  }
  warn_of_unmatched(stats);
  if (::isatty(STDERR_FILENO) == 1) print_summary(stats);
}

void check_encryption(Encryption wanted, const std::string& stats_json, const std::string& socket) {
  const auto stats = Json::parse(stats_json);
  const bool encrypts = stats.value("encrypted", false);
  if (wanted == Encryption::always && !encrypts) {
    throw Error("the fard at {} does not encrypt pages; restart it with --encrypt", socket);
  }
  if (wanted == Encryption::automatic && stats.value("encryption", "never") == "never") {
    log::warning(
        "the fard at {} has --no-encrypt, so this job's pages leave unencrypted; add --no-encrypt "
        "to accept that, or --encrypt to refuse it",
        socket);
  }
  if (wanted == Encryption::never && encrypts) {
    log::warning("the fard at {} encrypts pages; --no-encrypt changes only a private one", socket);
  }
}

}  // namespace far::cli
