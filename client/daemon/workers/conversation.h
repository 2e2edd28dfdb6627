#pragma once

#include <set>

#include "base/failure.h"
#include "client/daemon/workers/worker.h"
#include "proto/shim_content.h"

/// Requests that wait for nodes or for their caller. Each has a thread, so that no worker waits.
namespace far {

/// Runs `work(Worker::Parts&)` there, and waits. It may still run after this has thrown Failure.
template <typename Work>
auto ask(Worker& worker, Work work) {
  if (!worker.is_swamped()) {
    auto answer = worker.call(std::move(work));
    if (answer.wait_for(std::chrono::seconds(5)) == std::future_status::ready) return answer.get();
  }
  throw Failure(EAGAIN, "a worker of fard gives no answer; see fard's log");
}

/// Throws Failure if the worker does not know it.
Process& process_in(Worker::Parts& parts, const shim::Token& token);

/// One such connection. Sending throws Failure once the caller has gone.
class Conversation {
 public:
  explicit Conversation(Caller its_caller) : caller(std::move(its_caller)) {}

  /// Nothing if no packet came within `patience`, and an empty one at the connection's end.
  std::optional<std::span<const std::byte>> receive(Duration patience);
  /// Takes the first message, which has come already.
  template <typename Message>
  bool take_request(Message& message) {
    return shim::decode(receive({}).value_or(std::span<std::byte>()), message);
  }
  template <typename Message>
  void send(const Message& message) const {
    persist([&] { return caller.socket.send(shim::encode(message)); });
  }
  void send_content(std::span<const std::byte> bytes) const;

  Caller caller;

 private:
  /// Repeats `attempt` while it finds the socket full.
  void persist(const std::function<Status()>& attempt) const;

  std::vector<std::byte> packet_{sizeof(shim::Header) + shim::kMostContent};
};

/// Gives conversations their threads. It must last until the process exits.
class ConversationThreads {
 public:
  static constexpr std::size_t kMostOfUser = 16;
  static constexpr std::size_t kMost = 128;

  /// Returns false, and leaves the caller where it is, if there are too many.
  bool start(Caller& caller, std::function<void(Conversation&)> serve);

 private:
  std::mutex mutex_;
  /// One for each conversation.
  std::multiset<std::uint32_t> users_;
};

}  // namespace far
