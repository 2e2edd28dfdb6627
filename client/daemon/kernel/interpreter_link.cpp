#include "client/daemon/kernel/interpreter_link.h"

#include <sys/syscall.h>

#include <csignal>

#include "base/error.h"
#include "client/system/descriptor_reserve.h"
#include "client/system/runahead_broker.h"

namespace far {
namespace {

using runahead::Order;

constexpr std::size_t kMostThreads = 256;
/// A thread that lives for one request is not worth an event.
constexpr std::uint32_t kMissesBeforeSampling = 8;
constexpr std::string_view kNoMoreInterpreters =
    "a user or the host has all the interpreters that it may, so further processes get none";
constexpr std::string_view kNoMoreEvents =
    "a user or the host has all the perf events that it may, so further threads get none";

// They take fard's memory and mappings, and not the user's. Workers outlive static objects.
Ration& interpreters() {
  static auto* const ration = new Ration(32, 256);
  return *ration;
}

Ration& events() {
  static auto* const ration = new Ration(1024, 8192);
  return *ration;
}

/// Fails with EAGAIN until the broker answers.
Result<Fd> outcome_of(const UnixSocket& order, runahead::Outcome& outcome) {
  auto received = order.receive(std::as_writable_bytes(std::span(&outcome, 1)));
  if (!received.ok()) return received.status();
  if (received->size != sizeof outcome) return Status{ESRCH};
  if (outcome.problem.size == 0) return std::move(received->descriptors[0]);
  note_runahead_problem(outcome.problem.view());
  return Status{EPERM};
}

}  // namespace

std::string why_runahead_fails() {
  if (interpreters().is_used_up()) return std::string(kNoMoreInterpreters);
  if (events().is_used_up()) return std::string(kNoMoreEvents);
  return runahead_problem();
}

UnixSocket InterpreterLink::order(Order::Kind kind, std::uint32_t thread) const {
  Result<UnixSocket> socket = send_runahead_order(
      {.kind = kind, .thread = thread, .channel = channel_}, evictor_.fd(), presence_.fd());
  if (!socket.ok()) {
    // Those two mean that the process has ended.
    if (socket.status().code != ESRCH && socket.status().code != EINVAL)
      note_runahead_problem("cannot ask far-runahead: " + describe(socket.status()));
    return {};
  }
  if (!is_beyond_descriptor_reserve(socket->fd())) return std::move(*socket);
  note_runahead_problem("fard is short of descriptors; raise its LimitNOFILE");
  return {};
}

std::optional<runahead::Registers> InterpreterLink::registers_of(std::uint32_t number,
                                                                 PageNumber page) {
  if (threads_.size() == kMostThreads && !threads_.contains(number)) return {};
  Thread& thread = threads_[number];
  if (!thread.samples && ++thread.misses == kMissesBeforeSampling) {
    thread.ticket = events().take(user_);
    if (thread.ticket) {
      thread.order = order(Order::Kind::sample, number);
    } else {
      note_runahead_problem(kNoMoreEvents);
    }
  } else if (thread.order.valid()) {
    runahead::Outcome outcome;
    Result<Fd> event = outcome_of(thread.order, outcome);
    if (event.status().code != EAGAIN) thread.order = {};
    thread.robust_list = outcome.robust_list;
    try {
      if (event.ok()) thread.samples.emplace(*event);
    } catch (const Error& error) {
      note_runahead_problem(
          fmt::format("{} of a perf event; set LimitMEMLOCK=infinity", error.what()));
    }
  }
  // A fault inside a system call has no sample, and nor has a new thread with an old number.
  const auto sample = thread.samples ? thread.samples->latest() : std::nullopt;
  if (!sample || PageNumber::containing(sample->address) != page) {
    thread.is_used = thread.is_used || thread.order.valid();
    return {};
  }
  thread.is_used = true;
  last_sampled_ = number;
  return runahead::Registers{sample->general, sample->instruction, sample->flags,
                             thread.robust_list};
}

bool InterpreterLink::ask(const runahead::Request& request) {
  is_used_ = true;
  if (stage_ == Stage::none) {
    open_link();
  } else if (stage_ == Stage::ordered) {
    runahead::Outcome outcome;
    Result<Fd> process = outcome_of(link_, outcome);
    const Status status = process.status();
    if (process->valid()) {
      interpreter_ = std::move(*process);
    } else if (status.ok() && poller_.add(link_.fd().get(), key_).ok()) {
      stage_ = Stage::serving;
      note_runahead_problem("");
    } else if (status.code != EAGAIN) {
      close_link();
    }
  }
  return stage_ == Stage::serving && link_.send(shim::encode(request)).ok();
}

bool InterpreterLink::hear(runahead::Findings& findings) {
  if (stage_ != Stage::serving) return false;
  const ssize_t size = ::read(link_.fd().get(), &findings, sizeof findings);
  if (size == sizeof findings) return true;
  if (size < 0 && errno == EAGAIN) return false;
  note_runahead_problem("a far-interpreter crashed or was killed; its process will get another");
  close_link();
  return false;
}

void InterpreterLink::open_link() {
  ticket_ = interpreters().take(user_);
  if (!ticket_) return note_runahead_problem(kNoMoreInterpreters);
  stage_ = Stage::ordered;
  try {
    presence_ = SharedMemory::create("far-presence", Bytes{sizeof(runahead::PresenceTable)});
    link_ = order(Order::Kind::interpret, last_sampled_);
  } catch (const Error& error) {
    note_runahead_problem(error.what());
  }
  if (!link_.valid()) close_link();
}

void InterpreterLink::close_link() {
  if (stage_ == Stage::serving) poller_.remove(link_.fd().get());
  // One that is stuck, or that the program has taken over, would not notice the socket closing.
  if (interpreter_.valid())
    ::syscall(SYS_pidfd_send_signal, interpreter_.get(), SIGKILL, nullptr, 0);
  interpreter_ = {};
  ticket_ = {};
  link_ = {};
  presence_ = {};
  stage_ = Stage::failed;
}

void InterpreterLink::release_unused() {
  std::erase_if(threads_, [](const auto& entry) { return !entry.second.is_used; });
  for (auto& [number, thread] : threads_) thread.is_used = false;
  if (!std::exchange(is_used_, false)) close_link();
  if (stage_ == Stage::failed) stage_ = Stage::none;
}

}  // namespace far
