#pragma once

#include <thread>
#include <vector>

#include "base/userfault.h"

namespace far {

/// Processes that the keeper held, but whose tables are lost. Letting their userfaultfds go would
/// give them zeros, so each fault is answered with SIGBUS instead.
class LostProcesses {
 public:
  explicit LostProcesses(std::vector<Userfault> userfaults);

 private:
  void serve(const std::stop_token& stop);
  void answer(std::size_t index);

  std::vector<Userfault> userfaults_;
  bool logged_ = false;
  std::jthread thread_;
};

}  // namespace far
