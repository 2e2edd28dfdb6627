#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>

namespace far {

/// Limits how many of something fard holds for each user, and for all. Any thread may use it, and
/// it must outlive its tickets.
class Ration {
 public:
  /// Stands for one, until it is dropped.
  using Ticket = std::shared_ptr<const void>;

  Ration(std::size_t most_of_user, std::size_t most) : most_of_user_(most_of_user), left_(most) {}

  /// Null at a limit.
  Ticket take(std::uint32_t user) {
    const std::scoped_lock lock(mutex_);
    if (left_ == 0 || held_[user] == most_of_user_) return {};
    --left_;
    ++held_[user];
    return {this, [this, user](const void*) { give_back(user); }};
  }

  /// Whether some user would be refused now.
  bool is_used_up() const {
    const std::scoped_lock lock(mutex_);
    return left_ == 0 || std::ranges::any_of(held_, [this](const auto& of_user) {
             return of_user.second == most_of_user_;
           });
  }

 private:
  void give_back(std::uint32_t user) {
    const std::scoped_lock lock(mutex_);
    ++left_;
    if (--held_[user] == 0) held_.erase(user);
  }

  mutable std::mutex mutex_;
  std::size_t most_of_user_;
  std::size_t left_;
  std::map<std::uint32_t, std::size_t> held_;
};

}  // namespace far
