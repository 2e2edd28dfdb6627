#include "client/daemon/workers/conversation.h"

#include <pthread.h>

namespace far {

Process& process_in(Worker::Parts& parts, const shim::Token& token) {
  Process* process = parts.pager.processes().find(token);
  if (process == nullptr) throw Failure(ENOTCONN, "{}", kUnknownProcess);
  return *process;
}

std::optional<std::span<const std::byte>> Conversation::receive(Duration patience) {
  sleep_on(std::array{caller.socket.fd().get()}, Clock::now() + patience);
  Result<UntrustedSocket::Received> received = caller.socket.receive(packet_, caller.user);
  if (received.status().code == EAGAIN) return std::nullopt;
  return std::span(packet_).first(received->size);
}

void Conversation::persist(const std::function<Status()>& attempt) const {
  Status status;
  while ((status = attempt()).code == EAGAIN) {
    pollfd watched{.fd = caller.socket.fd().get(), .events = POLLOUT};
    ::poll(&watched, 1, -1);
  }
  if (!status.ok()) throw Failure(EPIPE, "the caller has gone");
}

void Conversation::send_content(std::span<const std::byte> bytes) const {
  for (std::size_t sent = 0; sent < bytes.size(); sent += shim::kMostContent) {
    const auto piece = bytes.subspan(sent, std::min(bytes.size() - sent, shim::kMostContent));
    persist([&] { return shim::send_content(caller.socket.fd().get(), piece); });
  }
}

bool ConversationThreads::start(Caller& caller, std::function<void(Conversation&)> serve) {
  caller.ticket.reset();
  const std::scoped_lock lock(mutex_);
  if (users_.count(caller.user) >= kMostOfUser || (users_.size() >= kMost && caller.user != 0))
    return false;
  const auto place = users_.insert(caller.user);
  try {
    std::thread([this, place, serve = std::move(serve),
                 talk = Conversation(std::move(caller))]() mutable {
      ::pthread_setname_np(::pthread_self(), "far-request");
      serve(talk);
      const std::scoped_lock again(mutex_);
      users_.erase(place);
    }).detach();
  } catch (const std::system_error&) {
    users_.erase(place);
  }
  return true;
}

}  // namespace far
