#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>

#include "base/units.h"
#include "policies/pod.h"

/// What each user holds of fard and of the nodes, over all workers.
namespace far {

enum class Resource : std::uint8_t {
  /// Processes, and connections that hold a job open.
  connections,
  jobs,
  regions,
  table_bytes,
  /// The part of the tables that is in the state directory.
  state_bytes,
  /// A program can give their memory back behind fard's back, which would then pay for it.
  line_cache_pages,
  remote_pages,
  reserved_pages,
};

template <typename T>
class ByResource {
 public:
  static constexpr std::size_t kCount = static_cast<std::size_t>(Resource::reserved_pages) + 1;

  T& operator[](Resource resource) { return values_[static_cast<std::size_t>(resource)]; }
  const T& operator[](Resource resource) const {
    return values_[static_cast<std::size_t>(resource)];
  }

 private:
  std::array<T, kCount> values_{};
};

/// Zero is no limit.
using Limits = ByResource<std::uint64_t>;

/// A user's, all users' together, or the host's; each counts in the next. Any thread may use it.
class Account {
 public:
  enum class Scope : std::uint8_t { user, all_users, host };

  Account(Scope scope, const Limits& limits, Account* parent)
      : scope_(scope), limits_(limits), parent_(parent) {}

  /// How much more may be taken, by the tightest limit.
  std::uint64_t room(Resource resource) const { return tightest(resource).own_room(resource); }
  /// What a process does cannot always be refused, so it may take the account to twice a limit.
  bool is_overdrawn(Resource resource) const {
    for (const Account* account = this; account != nullptr; account = account->parent_) {
      const std::uint64_t limit = account->limits_[resource];
      if (limit != 0 && account->used(resource) / 2 >= limit) return true;
    }
    return false;
  }
  /// Names the tightest limit, and what sets it.
  std::string describe_limit(Resource resource) const;
  bool is_limited() const { return limits_[Resource::connections] != 0; }

 private:
  friend class Bill;

  std::uint64_t used(Resource resource) const {
    return used_[resource].load(std::memory_order_relaxed);
  }
  std::uint64_t own_room(Resource resource) const {
    const std::uint64_t limit = limits_[resource];
    return limit == 0 ? UINT64_MAX : limit - std::min(limit, used(resource));
  }
  const Account& tightest(Resource resource) const {
    const Account* found = this;
    for (const Account* account = parent_; account != nullptr; account = account->parent_) {
      if (account->own_room(resource) < found->own_room(resource)) found = account;
    }
    return *found;
  }
  void add(Resource resource, std::uint64_t wrapping_change);

  Scope scope_;
  Limits limits_;
  Account* parent_;
  ByResource<std::atomic<std::uint64_t>> used_;
};

/// The part of an account that one process, job or connection holds. It ends with its holder.
class Bill {
 public:
  explicit Bill(Account& account) : account_(account) {}
  Bill(const Bill&) = delete;
  Bill& operator=(const Bill&) = delete;
  ~Bill();

  void set(Resource resource, std::uint64_t amount) {
    if (amount == amounts_[resource]) return;
    account_.add(resource, amount - amounts_[resource]);
    amounts_[resource] = amount;
  }

  /// The same, unless that would pass a limit, even together with what others set meanwhile.
  bool try_set(Resource resource, std::uint64_t amount) {
    if (amount == 0) return true;
    set(resource, amount - 1);
    const bool fits = account_.room(resource) > 0;
    set(resource, fits ? amount : 0);
    return fits;
  }

  std::uint64_t amount(Resource resource) const { return amounts_[resource]; }

 private:
  Account& account_;
  ByResource<std::uint64_t> amounts_;
};

/// Whose a job is, or who asks for one.
struct Owner {
  std::uint32_t user = 0;
  Pod pod = Pod::host;

  /// Root and the daemon's own user, on the host.
  bool is_operator() const;
  /// From the host a user can signal their id's processes in any pod, so they reach those too.
  bool reaches(const Owner& other) const {
    return is_operator() || (user == other.user && (pod == Pod::host || pod == other.pod));
  }
  auto operator<=>(const Owner&) const = default;
};

class Accounts {
 public:
  /// Only the host's limits hold for an operator.
  explicit Accounts(const Limits& each_user = {}, const Limits& all_users = {},
                    const Limits& host = {})
      : each_user_(each_user),
        host_(Account::Scope::host, host, nullptr),
        all_users_(Account::Scope::all_users, all_users, &host_) {}

  /// The pods of one user id share an account, so that making more earns nothing.
  Account& of(const Owner& owner);

 private:
  Limits each_user_;
  Account host_;
  Account all_users_;
  std::mutex mutex_;
  /// By user id, and by whether that is an operator.
  std::map<std::pair<std::uint32_t, bool>, Account> users_;
};

}  // namespace far
