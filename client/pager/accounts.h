#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>

#include "base/units.h"

/// What each user holds of fard and of the nodes, over all workers.
namespace far {

enum class Resource : std::uint8_t {
  /// Processes, and connections that hold a job open.
  connections,
  jobs,
  regions,
  table_bytes,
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

/// A user's, or the host's. Any thread may use it.
class Account {
 public:
  Account(const Limits& limits, Account* host) : limits_(limits), host_(host) {}

  /// How much more may be taken, by the user's limit and by the host's.
  std::uint64_t room(Resource resource) const {
    return host_ == nullptr ? own_room(resource)
                            : std::min(own_room(resource), host_->own_room(resource));
  }
  /// Names the tighter of the two limits, and the flag that sets it.
  std::string describe_limit(Resource resource) const;
  bool is_limited() const { return limits_[Resource::connections] != 0; }

 private:
  friend class Bill;

  std::uint64_t own_room(Resource resource) const {
    const std::uint64_t limit = limits_[resource];
    if (limit == 0) return UINT64_MAX;
    return limit - std::min(limit, used_[resource].load(std::memory_order_relaxed));
  }
  void add(Resource resource, std::uint64_t wrapping_change);

  Limits limits_;
  Account* host_;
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

  std::uint64_t amount(Resource resource) const { return amounts_[resource]; }

 private:
  Account& account_;
  ByResource<std::uint64_t> amounts_;
};

/// Root and the daemon's own user.
bool is_operator(std::uint32_t user);

class Accounts {
 public:
  /// Only the host's limits hold for an operator.
  explicit Accounts(const Limits& each_user = {}, const Limits& host = {})
      : each_user_(each_user), host_(host, nullptr) {}

  Account& of(std::uint32_t user);

 private:
  Limits each_user_;
  Account host_;
  std::mutex mutex_;
  std::map<std::uint32_t, Account> users_;
};

}  // namespace far
