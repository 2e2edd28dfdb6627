#include "client/daemon/user_flags.h"

#include <unistd.h>

#include <charconv>

#include "base/size.h"
#include "base/text.h"

namespace far {
namespace {

Bytes read_limit(const std::string& text, Bytes least) {
  const Bytes size = parse_size(text).value_or(Bytes{});
  if (size >= least && size <= to_bytes(kUserSpace.size())) return size;
  throw Error("\"{}\" is not a size of at least {}, such as 512M or 16G", text, format_size(least));
}

std::uint64_t read_count(std::string_view text) {
  std::uint32_t count = 0;
  const auto [stop, failure] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (failure == std::errc{} && stop == text.data() + text.size() && count > 0) return count;
  throw Error("\"{}\" is not a whole number from 1 to {}", text, UINT32_MAX);
}

double read_stall_share(const std::string& text) {
  constexpr double kMostPercent = 50;
  const char* end = text.data() + text.size() - (text.ends_with('%') ? 1 : 0);
  double percent = 0;
  const auto [stop, failure] = std::from_chars(text.data(), end, percent);
  if (failure == std::errc{} && stop == end && percent >= 0 && percent <= kMostPercent) {
    return percent / 100;
  }
  throw Error("\"{}\" is not a percentage from 0 to {}, such as 0.5", text, kMostPercent);
}

void declare_limits(Flags& flags, Limits& user, Limits& host) {
  const auto count = [&](const char* name, std::string_view what, Resource resource,
                         std::uint64_t usual) {
    user[resource] = usual;
    flags.custom({name, "N", fmt::format("The most {} for each user (default {})", what, usual)},
                 [&limit = user[resource]](const std::string& text) { limit = read_count(text); });
  };
  count("--user-connections", "processes and connections", Resource::connections, 2048);
  count("--user-jobs", "jobs", Resource::jobs, 1024);
  count("--user-regions", "regions", Resource::regions, 1U << 20U);

  std::uint64_t& tables = user[Resource::table_bytes];
  tables = static_cast<std::uint64_t>(::sysconf(_SC_PHYS_PAGES)) * kPageSize / 8;
  flags.custom(
      {"--user-tables", "SIZE", "The most tables for each user; an eighth of the RAM by default"},
      [&tables](const std::string& text) { tables = read_limit(text, mib(1)).count; });

  const auto remote = [&](const char* name, const char* help, Limits& limits) {
    flags.custom({name, "SIZE", help}, [&limits](const std::string& text) {
      limits[Resource::remote_pages] = limits[Resource::reserved_pages] =
          to_pages(read_limit(text, mib(8))).count;
    });
  };
  remote("--user-remote", "The most that each user may have on the nodes", user);
  remote("--host-remote", "The most that all jobs together may have on the nodes", host);
}

}  // namespace

void declare_user_flags(Flags& flags, DaemonOptions& options) {
  flags.custom(
      {"--idle-stall", "PERCENT", "Send idle pages away while a job stalls less than this"},
      [&options](const std::string& text) { options.idle_stall_share = read_stall_share(text); });
  flags.boolean({"--no-fairness", "", "Serve jobs as they ask, whatever their priority"},
                options.no_fairness);
  flags.integer({"--user-priority", "", "The highest priority for a user who is not root"},
                options.users.highest_priority, 0, shim::kHighestPriority);
  flags.list(
      {"--user-nodes", "NETWORK", "Where users may have nodes of their own; may be repeated"},
      [&options](const std::string& text) {
        options.users.node_networks.push_back(Network::parse(text));
      });
  flags.integer({"--user-workers", "", "How many sets of users' own nodes to serve at once"},
                options.tenant_workers, 1, Worker::kMost - Worker::kFirstTenant);
  declare_limits(flags, options.user_limits, options.host_limits);
}

}  // namespace far
