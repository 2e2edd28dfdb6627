#pragma once

#include <optional>

#include "client/pager/tables/accounts.h"

namespace far {

/// Holds one job to its user's limits, and tells the user what each has led to.
class Quota {
 public:
  /// `who` names the job in the log. Limits on remote pages hold only `on_host_nodes`.
  Quota(Account& its_account, std::string who, bool is_on_host_nodes)
      : account(its_account), on_host_nodes(is_on_host_nodes), who_(std::move(who)) {}

  /// Whether the user has none of it left, which is then reported.
  bool meets_limit(Resource resource) {
    if (account.room(resource) == 0) report(resource);
    return account.room(resource) == 0;
  }
  bool meets_table_limit() { return account.is_limited() && meets_limit(Resource::table_bytes); }
  /// The user's processes must wait. Refusals keep an honest program from getting this far.
  bool has_overdrawn_tables() const {
    return account.is_limited() && account.is_overdrawn(Resource::table_bytes);
  }
  Pages slots_left() const {
    return Pages{on_host_nodes ? account.room(Resource::remote_pages) : UINT64_MAX};
  }

  /// Tells the log and the job's warnings, once, what the limit has led to.
  void report(Resource resource);
  void add_line_caches(Pages wrapping_change) {
    bill_.set(Resource::line_cache_pages,
              bill_.amount(Resource::line_cache_pages) + wrapping_change.count);
  }
  /// The same for a process that lacks so much room in the state directory. Zero ends the warning.
  void report_unsaved(std::uint64_t bytes);
  const std::string& report_on(Resource resource) const { return reports_[resource]; }

  /// Why the job's reserve on the nodes may not be raised to `size`.
  std::optional<std::string> why_not_reserve(Pages size) const;
  void bill_reserve(Pages size) {
    if (on_host_nodes) bill_.set(Resource::reserved_pages, size.count);
  }

  Account& account;
  const bool on_host_nodes;

 private:
  std::string who_;
  Bill bill_{account};
  ByResource<std::string> reports_;
};

}  // namespace far
