#include "client/pager/accounts.h"

#include <fmt/core.h>
#include <unistd.h>

#include "base/text.h"

namespace far {

void Account::add(Resource resource, std::uint64_t wrapping_change) {
  for (Account* account : {this, host_}) {
    if (account == nullptr || account->limits_[resource] == 0) continue;
    account->used_[resource].fetch_add(wrapping_change, std::memory_order_relaxed);
  }
}

std::string Account::describe_limit(Resource resource) const {
  const bool own = host_ == nullptr || own_room(resource) <= host_->own_room(resource);
  const std::uint64_t limit = (own ? this : host_)->limits_[resource];
  switch (resource) {
    case Resource::connections:
      return fmt::format("a user may have {} processes and connections (fard --user-connections)",
                         limit);
    case Resource::jobs:
      return fmt::format("a user may have {} jobs (fard --user-jobs)", limit);
    case Resource::regions:
      return fmt::format("a user may have {} regions (fard --user-regions)", limit);
    case Resource::table_bytes:
      return fmt::format("a user's tables may take {} (fard --user-tables)",
                         format_size(Bytes{limit}));
    default:
      return fmt::format("{} may have {} on the nodes (fard {})", own ? "a user" : "this host",
                         format_size(to_bytes(Pages{limit})),
                         own ? "--user-remote" : "--host-remote");
  }
}

Bill::~Bill() {
  for (std::size_t number = 0; number < Limits::kCount; ++number) {
    set(static_cast<Resource>(number), 0);
  }
}

bool is_operator(std::uint32_t user) { return user == 0 || user == ::geteuid(); }

Account& Accounts::of(std::uint32_t user) {
  const std::scoped_lock lock(mutex_);
  return users_.try_emplace(user, is_operator(user) ? Limits{} : each_user_, &host_).first->second;
}

}  // namespace far
