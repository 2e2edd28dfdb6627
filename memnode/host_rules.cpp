#include "memnode/host_rules.h"

#include "base/error.h"
#include "base/size.h"
#include "base/text.h"
#include "transport/address.h"

namespace far::memnode {
namespace {

std::string read_host(std::string_view text) {
  const std::size_t first = text.find_first_not_of(' ');
  if (first == std::string_view::npos) throw Error("a host's name is missing");
  return lower_case(text.substr(first, text.find_last_not_of(' ') + 1 - first));
}

Bytes read_limit(const std::string& text) {
  const std::optional<Bytes> size = parse_size(text);
  if (!size || (size->count > 0 && *size < to_bytes(kChunkPages))) {
    throw Error("\"{}\" is not 0 or a size of at least 2M, such as 64G", text);
  }
  return *size;
}

/// Of "HOST=VALUE", or of "VALUE" for all other hosts.
template <typename Value, typename Read>
Flags::Reader rule_reader(std::map<std::string, Value>& rules, Read read) {
  return [&rules, read](const std::string& text) {
    const std::size_t mark = text.rfind('=');
    const bool named = mark != std::string::npos;
    rules[named ? read_host(text.substr(0, mark)) : ""] = read(text.substr(named ? mark + 1 : 0));
  };
}

template <typename Value>
std::optional<Value> rule_for(const std::map<std::string, Value>& rules, const std::string& host) {
  auto found = rules.find(host);
  if (found == rules.end()) found = rules.find("");
  if (found == rules.end()) return std::nullopt;
  return found->second;
}

}  // namespace

void HostRules::declare(Flags& flags) {
  flags.list({"--host-priority", "[HOST=]N",
              "From 0 to 7, each served twice the share of the last; may be repeated (default 3)"},
             rule_reader(priorities_, parse_priority));
  flags.list({"--host-limit", "[HOST=]SIZE", "The most to lend to one host; may be repeated"},
             rule_reader(limits_, read_limit));
  flags.list({"--deny-host", "HOST", "Refuse this host, whatever it proves; may be repeated"},
             [this](const std::string& text) { denied_.insert(read_host(text)); });
  flags.integer({"--max-host-sessions", "", "The most sessions for one host"}, most_sessions_, 1,
                1 << 16);
}

std::optional<std::string> HostRules::any_name() const {
  std::set<std::string> hosts = denied_;
  for (const auto& [host, priority] : priorities_) hosts.insert(host);
  for (const auto& [host, limit] : limits_) hosts.insert(host);
  for (const std::string& host : hosts) {
    if (!host.empty() && !transport::Address::parse(host, 0)) return host;
  }
  return std::nullopt;
}

Priority HostRules::priority_of(const std::string& host) const {
  return rule_for(priorities_, host).value_or(Priority{});
}

std::optional<Bytes> HostRules::limit_of(const std::string& host) const {
  return rule_for(limits_, host);
}

}  // namespace far::memnode
