#include "client/pager/tables/accounts.h"

#include <fmt/core.h>
#include <unistd.h>

#include "base/text.h"

namespace far {

void Account::add(Resource resource, std::uint64_t wrapping_change) {
  for (Account* account = this; account != nullptr; account = account->parent_) {
    if (account->limits_[resource] == 0) continue;
    account->used_[resource].fetch_add(wrapping_change, std::memory_order_relaxed);
  }
}

std::string Account::describe_limit(Resource resource) const {
  const Account& account = tightest(resource);
  const std::uint64_t limit = account.limits_[resource];
  const auto sentence = [&](const std::string& what, std::string_view flag) {
    constexpr std::array kWho{"a user", "all users together", "this host"};
    const bool has_flag = !flag.empty() && account.scope_ != Scope::all_users;
    return fmt::format("{} may have {}{}", kWho.at(static_cast<std::size_t>(account.scope_)), what,
                       has_flag ? fmt::format(" (fard {})", flag) : "");
  };
  switch (resource) {
    case Resource::connections:
      return sentence(fmt::format("{} processes and connections", limit), "--user-connections");
    case Resource::jobs:
      return sentence(fmt::format("{} jobs", limit), "--user-jobs");
    case Resource::regions:
      return sentence(fmt::format("{} regions", limit), "--user-regions");
    case Resource::table_bytes:
      return sentence(format_size(Bytes{limit}) + " of tables", "--user-tables");
    case Resource::line_cache_pages:
      return sentence(format_size(to_bytes(Pages{limit})) + " of cached short lines",
                      "--user-lines");
    case Resource::state_bytes:
      return sentence(format_size(Bytes{limit}) + " of the file system of fard's --state-dir", "");
    default:
      return sentence(format_size(to_bytes(Pages{limit})) + " on the nodes",
                      account.scope_ == Scope::host ? "--host-remote" : "--user-remote");
  }
}

Bill::~Bill() {
  for (std::size_t number = 0; number < Limits::kCount; ++number) {
    set(static_cast<Resource>(number), 0);
  }
}

bool Owner::is_operator() const { return pod == Pod::host && (user == 0 || user == ::geteuid()); }

Account& Accounts::of(const Owner& owner) {
  const std::scoped_lock lock(mutex_);
  const bool exempt = owner.is_operator();
  return users_
      .try_emplace({owner.user, exempt}, Account::Scope::user, exempt ? Limits{} : each_user_,
                   exempt ? &host_ : &all_users_)
      .first->second;
}

}  // namespace far
