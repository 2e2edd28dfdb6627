#include "base/stray.h"

#include <sys/stat.h>

#include <deque>
#include <map>
#include <mutex>
#include <system_error>
#include <thread>

#include "base/file_holder.h"
#include "base/impatience.h"
#include "base/shared_memory.h"
#include "base/userfault.h"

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
    const Impatience impatience(kLongestLinger);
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

Stray::~Stray() {
  if (valid()) closers().add(user_, std::move(descriptor_));
}

std::size_t Stray::backlog(std::uint32_t user) { return closers().backlog(user); }

Fd Stray::take_userfault() {
  return Userfault::is_userfault(descriptor_) ? std::move(descriptor_) : Fd{};
}

Fd Stray::take_file_holder() {
  return FileHolder::identity_of(descriptor_) != 0 ? std::move(descriptor_) : Fd{};
}

Fd Stray::take_shared_memory(std::uint64_t size_bytes) {
  // The seals come first: on a file of another kind even fstat can wait.
  struct stat facts {};
  const bool fits = SharedMemory::identity_of(descriptor_.get()) != 0 &&
                    ::fstat(descriptor_.get(), &facts) == 0 &&
                    static_cast<std::uint64_t>(facts.st_size) == size_bytes;
  return fits ? std::move(descriptor_) : Fd{};
}

}  // namespace far
