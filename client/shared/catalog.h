#pragma once

#include <functional>
#include <mutex>

#include "client/shared/survey.h"

namespace far::shared {

/// Finds out from the nodes which regions there are. Any thread may call it.
class Catalog {
 public:
  struct Options {
    StoreOptions store;
    std::filesystem::path key_file;
    /// As the store knows them.
    std::function<std::vector<NodeStatus>()> nodes;
    /// Called in order, before survey() returns one whose contents are new.
    std::function<void(const Survey&)> on_change;
  };
  /// `lazy` asks only the nodes whose renewals have told of a change, so it may be a second old.
  enum class Effort : bool { lazy, thorough };

  explicit Catalog(Options options) : options_(std::move(options)) {}

  Survey survey(Effort effort);
  /// Makes one if the host has none. Throws Failure.
  ShareKey key_for_writing() const;
  /// As a manifest has it.
  std::size_t replicas() const { return options_.store.replicas; }

 private:
  struct Known {
    std::uint64_t identity = 0;
    Member member;
    /// One that did not answer is not waited for again until then.
    Instant shunned_until;
  };

  void await_connections() const;
  void refresh(Known& known, Effort effort) const;
  void read_key(Survey& survey) const;

  Options options_;
  std::mutex mutex_;
  /// By address.
  std::map<std::string, Known> known_;
  std::shared_ptr<const Contents> contents_;
  /// Of all that `contents_` was made from.
  std::string fingerprint_;
};

}  // namespace far::shared
