#include "client/daemon/restart/lost_processes.h"

#include <utility>

#include "base/log.h"
#include "client/system/call_timeout.h"

namespace far {
namespace {

using namespace std::chrono_literals;

/// One that has an evictor is refused when it calls, and then ends with a message of its own.
constexpr auto kGrace = 1s;
constexpr auto kPeriod = 50ms;

}  // namespace

LostProcesses::LostProcesses(std::vector<Userfault> userfaults)
    : userfaults_(std::move(userfaults)) {
  if (userfaults_.empty()) return;
  thread_ = std::jthread([this](const std::stop_token& stop) { serve(stop); });
}

void LostProcesses::serve(const std::stop_token& stop) {
  std::this_thread::sleep_for(kGrace);
  while (!userfaults_.empty() && !stop.stop_requested()) {
    // NOLINTNEXTLINE(modernize-loop-convert): a fork adds to the list.
    for (std::size_t index = 0; index < userfaults_.size(); ++index) answer(index);
    std::erase_if(userfaults_, [](const Userfault& userfault) { return !userfault.is_in_use(); });
    std::this_thread::sleep_for(kPeriod);
  }
}

void LostProcesses::answer(std::size_t index) {
  std::array<UserfaultMessage, 32> messages{};
  Result<std::size_t> count = [&] {
    const CallTimeout call_timeout(kPeriod);
    return userfaults_[index].read(messages);
  }();
  for (const UserfaultMessage& message : std::span(messages).first(count.ok() ? *count : 0)) {
    if (message.kind == UserfaultMessage::Kind::fork) {
      userfaults_.emplace_back(Fd(message.child_descriptor()));
    }
    if (message.kind != UserfaultMessage::Kind::fault) continue;
    if (!std::exchange(logged_, true)) {
      log::error(
          "the state directory has no record of a process from before the restart, so "
          "its thread {} gets SIGBUS",
          message.faulting_thread());
    }
    static_cast<void>(userfaults_[index].poison(message.faulting_page()));
  }
  // Faults that the last daemon read, or that could not be answered just now, are raised again.
  static_cast<void>(userfaults_[index].wake(kOrdinaryAddresses));
}

}  // namespace far
