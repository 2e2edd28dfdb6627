#pragma once

#include <array>
#include <memory>

namespace far {

/// Lets each part of the pager keep state of its own with a job or a process, and end with it.
/// A part names its state by a private type, so no other code can reach it.
class PrivateStates {
 public:
  /// Made on first use.
  template <typename State>
  State& state() const {
    std::shared_ptr<void>& state = states_.at(index_of<State>);
    if (!state) state = std::make_shared<State>();
    return *static_cast<State*>(state.get());
  }

 private:
  static inline std::size_t types = 0;
  template <typename State>
  static inline const std::size_t index_of = types++;

  mutable std::array<std::shared_ptr<void>, 24> states_;
};

}  // namespace far
