#include "client/system/poller.h"

#include <algorithm>

#include "base/error.h"

namespace far {

Poller::Poller() : fd_(require(Fd::of_call(::epoll_create1(EPOLL_CLOEXEC)), "make an epoll")) {}

Status Poller::add(int descriptor, std::uint64_t key, Trigger trigger) {
  epoll_event event{.events = EPOLLIN | (trigger == Trigger::edge ? EPOLLET : 0U),
                    .data = {.u64 = key}};
  return Status::of_call(::epoll_ctl(fd_.get(), EPOLL_CTL_ADD, descriptor, &event));
}

void Poller::remove(int descriptor) { ::epoll_ctl(fd_.get(), EPOLL_CTL_DEL, descriptor, nullptr); }

std::span<const std::uint64_t> Poller::wait(Duration timeout) {
  timeout = std::clamp<Duration>(timeout, {}, std::chrono::hours(1));
  const auto seconds = std::chrono::floor<std::chrono::seconds>(timeout);
  const timespec limit{seconds.count(), std::chrono::nanoseconds(timeout - seconds).count()};
  const auto count = static_cast<std::size_t>(
      std::max(0, ::epoll_pwait2(fd_.get(), events_.data(), kBatch, &limit, nullptr)));
  for (std::size_t index = 0; index < count; ++index) keys_[index] = events_[index].data.u64;
  return {keys_.data(), count};
}

}  // namespace far
