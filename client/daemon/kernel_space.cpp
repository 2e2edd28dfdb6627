#include "client/daemon/kernel_space.h"

#include "base/error.h"
#include "base/impatience.h"
#include "base/log.h"

namespace far {
namespace {

/// Longer than the kernel's tick, which makes the timer cheap to set.
constexpr Duration kLongestRead = std::chrono::milliseconds(5);
constexpr Duration kBanTime = std::chrono::seconds(1);

}  // namespace

KernelSpace::KernelSpace(Poller& poller, Userfault userfault, SharedMemory channel)
    : poller_(poller),
      userfault_(std::move(userfault)),
      channel_(std::move(channel)),
      reads_can_wait_(lacks_nowait(userfault_.fd())) {}

KernelSpace::~KernelSpace() {
  disconnect();
  poller_.remove(userfault_.fd().get());
}

void KernelSpace::report_as(std::uint32_t process) {
  process_ = process;
  // By edges, since messages stay unread while a task is posted.
  const Status status =
      poller_.add(userfault_.fd().get(), PollKey{PollKey::Kind::userfault, process}.packed(),
                  Poller::Trigger::edge);
  if (!status.ok()) log::error("cannot watch a process, which will hang: {}", describe(status));
}

Result<std::size_t> KernelSpace::read(std::span<UserfaultMessage> messages) {
  if (!reads_can_wait_) return userfault_.read(messages);
  if (*ban_ != Instant{} && Clock::now() < *ban_) return Status{EBUSY};
  Result<std::size_t> size =
      read_impatiently(userfault_.fd(), std::as_writable_bytes(messages), kLongestRead);
  if (size.ok()) return *size / sizeof(UserfaultMessage);
  if (size.status().code == EINTR) {
    *ban_ = Clock::now() + kBanTime;
    log::warning("a process made its userfaultfd block, so its user's processes wait for a second");
  }
  return size;
}

void KernelSpace::connect(UntrustedSocket& socket, const shim::Token& token, const Fd& device) {
  if (channel() == nullptr) {
    channel_ = SharedMemory::create("far-channel", Bytes{sizeof(shim::Channel)});
  }
  const std::array descriptors{userfault_.fd().get(), channel_.fd().get(), device.get()};
  require(socket.send(shim::encode(shim::Attached{.token = token}), descriptors),
          "answer the process");
  disconnect();
  require(poller_.add(socket.fd().get(), PollKey{PollKey::Kind::evictor, process_}.packed()),
          "watch the process");
  socket_ = std::move(socket);
}

void KernelSpace::disconnect() {
  if (connected()) poller_.remove(socket_.fd().get());
  socket_ = {};
}

bool KernelSpace::hear_evictor(std::uint32_t user) {
  // One at a time, so that a program that keeps sending cannot keep the worker here.
  std::array<std::byte, sizeof(shim::Nudge)> packet{};
  Result<UntrustedSocket::Received> received = socket_.receive(packet, user);
  shim::Nudge nudge;
  if (received.ok() ? shim::decode(std::span(packet).first(received->size), nudge)
                    : received.status().code == EAGAIN) {
    return true;
  }
  // It is also answered if there was no room for its descriptor.
  if (shim::ForkEvents request; shim::decode(packet, request)) {
    if (received.ok()) {
      const Userfault gate(received->descriptors[0].take_userfault());
      static_cast<void>(gate.handshake(Userfault::Events::forks));
    }
    if (socket_.send(shim::encode(request)).ok()) return true;
  }
  disconnect();
  return false;
}

void KernelSpace::nudge() {
  // If the socket is full, the evictor has nudges enough.
  static_cast<void>(socket_.send(shim::encode(shim::Nudge{})));
}

std::unique_ptr<AddressSpace> KernelSpace::adopt_child(int descriptor) {
  auto child = std::make_unique<KernelSpace>(poller_, Userfault(Fd(descriptor)));
  child->share_ban(ban_);
  return child;
}

}  // namespace far
