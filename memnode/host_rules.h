#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "base/flags.h"
#include "policies/fairness.h"

namespace far::memnode {

/// What the node's operator allows each host; a host has no say in it. A host is known by its
/// certificate's common name or, on a node without TLS, by its numeric address.
class HostRules {
 public:
  void declare(Flags& flags);

  bool denies(const std::string& host) const { return denied_.contains(host); }
  Priority priority_of(const std::string& host) const;
  /// The most that all its sessions together may lease.
  std::optional<Bytes> limit_of(const std::string& host) const;
  std::size_t most_sessions() const { return static_cast<std::size_t>(most_sessions_); }
  /// A host that some rule names, and that is not a numeric address.
  std::optional<std::string> any_name() const;

 private:
  /// The empty name stands for every host that has no entry.
  std::map<std::string, Priority> priorities_;
  std::map<std::string, Bytes> limits_;
  std::set<std::string> denied_;
  int most_sessions_ = 128;
};

}  // namespace far::memnode
