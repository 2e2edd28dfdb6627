#include "client/system/untrusted_fd.h"

#include <sys/socket.h>

#include <deque>
#include <map>
#include <mutex>
#include <system_error>
#include <thread>

#include "base/userfault.h"
#include "client/system/call_timeout.h"
#include "client/system/shared_memory.h"

namespace far {
namespace {

constexpr Duration kLongestLinger = std::chrono::milliseconds(1);

class Closers {
 public:
  void add(std::uint32_t user, Fd descriptor) {
    const std::scoped_lock lock(mutex_);
    Queue& queue = queues_[user];
    queue.descriptors.push_back(std::move(descriptor));
    if (queue.has_thread) return;
    try {
      std::thread([this, user] { close_all(user); }).detach();
      queue.has_thread = true;
    } catch (const std::system_error&) {
      // The user's next descriptor tries again.
      return;
    }
  }

  std::size_t backlog(std::uint32_t user) {
    const std::scoped_lock lock(mutex_);
    const auto found = queues_.find(user);
    return found == queues_.end() ? 0 : found->second.descriptors.size();
  }

 private:
  struct Queue {
    std::deque<Fd> descriptors;
    bool has_thread = false;
  };

  void close_all(std::uint32_t user) {
    const CallTimeout call_timeout(kLongestLinger);
    while (next(user).valid()) {
    }
  }

  Fd next(std::uint32_t user) {
    const std::scoped_lock lock(mutex_);
    std::deque<Fd>& descriptors = queues_[user].descriptors;
    if (descriptors.empty()) {
      queues_.erase(user);
      return {};
    }
    Fd first = std::move(descriptors.front());
    descriptors.pop_front();
    return first;
  }

  std::mutex mutex_;
  std::map<std::uint32_t, Queue> queues_;
};

/// Never destroyed, since a thread may be stuck when the program ends.
Closers& closers() {
  static auto* const instance = new Closers;
  return *instance;
}

}  // namespace

std::uint64_t file_holder_identity(const Fd& file) {
  const auto option = [&](int name) {
    int value = -1;
    socklen_t size = sizeof value;
    ::getsockopt(file.get(), SOL_SOCKET, name, &value, &size);
    return value;
  };
  // Sets it apart from the inodes of other file systems.
  constexpr std::uint64_t kKind = 1ULL << 63U;
  const bool is_holder = option(SO_DOMAIN) == AF_UNIX && option(SO_TYPE) == SOCK_DGRAM &&
                         (::fcntl(file.get(), F_GETFL) & kFileHolderMark) != 0;
  return is_holder ? kKind | file.facts()->st_ino : 0;
}

UntrustedFd::~UntrustedFd() {
  if (valid()) closers().add(user_, std::move(descriptor_));
}

std::size_t UntrustedFd::backlog(std::uint32_t user) { return closers().backlog(user); }

Fd UntrustedFd::take_userfault() {
  return Userfault::is_userfault(descriptor_) ? std::move(descriptor_) : Fd{};
}

Fd UntrustedFd::take_file_holder() {
  return file_holder_identity(descriptor_) != 0 ? std::move(descriptor_) : Fd{};
}

Fd UntrustedFd::take_shared_memory(std::uint64_t size_bytes) {
  return SharedMemory::is_sealed_at(descriptor_, Bytes{size_bytes}) ? std::move(descriptor_) : Fd{};
}

}  // namespace far
