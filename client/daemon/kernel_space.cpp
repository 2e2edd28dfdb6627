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
  close_gate();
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

Result<std::size_t> KernelSpace::read_from(const Userfault& source,
                                           std::span<UserfaultMessage> messages) {
  if (!reads_can_wait_) return source.read(messages);
  if (*ban_ != Instant{} && Clock::now() < *ban_) return Status{EBUSY};
  Result<std::size_t> size =
      read_impatiently(source.fd(), std::as_writable_bytes(messages), kLongestRead);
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
  const shim::Attached answer{.token = token, .has_gate = gate_.fd().valid() ? 1U : 0U};
  require(socket.send(shim::encode(answer), descriptors), "answer the process");
  disconnect();
  require(poller_.add(socket.fd().get(), PollKey{PollKey::Kind::evictor, process_}.packed()),
          "watch the process");
  socket_ = std::move(socket);
}

void KernelSpace::disconnect() {
  if (connected()) poller_.remove(socket_.fd().get());
  socket_ = {};
}

bool KernelSpace::hear_evictor(std::uint32_t user, ProcessRecord& record) {
  // One at a time, so that a program that keeps sending cannot keep the worker here.
  std::array<std::byte, sizeof(shim::Nudge)> packet{};
  Result<UntrustedSocket::Received> received = socket_.receive(packet, user);
  shim::Nudge nudge;
  if (received.ok() ? shim::decode(std::span(packet).first(received->size), nudge)
                    : received.status().code == EAGAIN) {
    return true;
  }
  // It is also answered if there was no room for its descriptor.
  if (shim::ForkGate request; shim::decode(packet, request)) {
    if (received.ok()) set_up_gate(Userfault(received->descriptors[0].take_userfault()), record);
    if (socket_.send(shim::encode(request)).ok()) return true;
  }
  disconnect();
  return false;
}

void KernelSpace::set_up_gate(Userfault gate, ProcessRecord& record) {
  const PageRange page = PageRange::of(record.identity_page + Pages{1}, Pages{1});
  if (gate_.fd().valid() || !gate.handshake(Userfault::Events::forks).ok() ||
      !gate.watch(page, Userfault::Mode::marked).ok()) {
    return;
  }
  record.gate_identity = gate.identity();
  keep_gate(std::move(gate));
}

void KernelSpace::keep_gate(Userfault gate) {
  const PollKey key{PollKey::Kind::gate, process_};
  if (poller_.add(gate.fd().get(), key.packed(), Poller::Trigger::edge).ok()) {
    gate_ = std::move(gate);
  }
}

void KernelSpace::close_gate() {
  if (gate_.fd().valid()) poller_.remove(gate_.fd().get());
  gate_ = {};
}

Result<bool> KernelSpace::let_fork_pass() {
  if (!gate_.fd().valid()) return false;
  UserfaultMessage event;
  Result<std::size_t> count = read_from(gate_, {&event, 1});
  if (count.status().code == EMFILE) {
    // The event needs a descriptor, and closing lets every fork pass.
    log::warning("out of descriptors: a process has lost its fork gate; raise LimitNOFILE");
    close_gate();
    return false;
  }
  if (!count.ok()) return count.status();
  if (event.kind == UserfaultMessage::Kind::fork) const Fd gate_of_child(event.child_descriptor());
  return *count > 0;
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
