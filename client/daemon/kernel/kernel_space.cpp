#include "client/daemon/kernel/kernel_space.h"

#include "base/error.h"
#include "base/log.h"
#include "client/pager/lines/away_pages.h"
#include "client/system/call_timeout.h"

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
  stop_holding();
  close_gate();
  poller_.remove(userfault_.fd().get());
}

void KernelSpace::report_as(Process& process) {
  process_ = &process;
  hold();
  // By edges, since messages stay unread while pages are moved.
  const Status status =
      poller_.add(userfault_.fd().get(), PollKey{PollKey::Kind::userfault, process.id}.packed(),
                  Poller::Trigger::edge);
  if (!status.ok()) log::error("cannot watch a process, which will hang: {}", describe(status));
}

Result<std::size_t> KernelSpace::read_from(const Userfault& source,
                                           std::span<UserfaultMessage> messages) {
  if (!reads_can_wait_) return source.read(messages);
  if (*ban_ != Instant{} && Clock::now() < *ban_) return Status{EBUSY};
  Result<std::size_t> size =
      read_with_timeout(source.fd(), std::as_writable_bytes(messages), kLongestRead);
  if (size.ok()) return *size / sizeof(UserfaultMessage);
  if (size.status().code == EINTR) {
    *ban_ = Clock::now() + kBanTime;
    log::warning("a process made its userfaultfd block, so its user's processes wait for a second");
  }
  return size;
}

void KernelSpace::connect(UntrustedSocket& socket, const shim::Token& token, const Fd& device) {
  if (channel() == nullptr) {
    const Bytes line_area_size = AwayPages::area_size_for(process_->job);
    process_->mirror.edit()->line_area_size = line_area_size;
    channel_ = SharedMemory::create("far-channel", shim::channel_file_size(line_area_size));
  }
  channel()->dismissed = 0;
  const std::array descriptors{userfault_.fd().get(), channel_.fd().get(), device.get()};
  const shim::Attached answer{.token = token,
                              .has_gate = has_gate() && process_->record.has_own_gate ? 1U : 0U};
  require(socket.send(shim::encode(answer), descriptors), "answer the process");
  disconnect();
  require(poller_.add(socket.fd().get(), PollKey{PollKey::Kind::evictor, process_->id}.packed()),
          "watch the process");
  socket_ = std::move(socket);
  if (interpreter_) return;
  interpreter_ = std::make_unique<InterpreterLink>(
      poller_, PollKey{PollKey::Kind::interpreter, process_->id}.packed(), socket_,
      channel_.fd().facts()->st_ino, process_->job.user);
}

void KernelSpace::disconnect() {
  if (connected()) poller_.remove(socket_.fd().get());
  socket_ = {};
}

bool KernelSpace::hear_evictor() {
  // One at a time, so that a program that keeps sending cannot keep the worker here.
  std::array<std::byte, sizeof(shim::ForkGate)> packet{};
  Result<UntrustedSocket::Received> received = socket_.receive(packet, process_->job.user);
  shim::Nudge nudge;
  if (received.ok() ? shim::decode(std::span(packet).first(received->size), nudge)
                    : received.status().code == EAGAIN) {
    return true;
  }
  shim::ForkGate request;
  if (received.ok() && shim::decode(std::span(packet).first(received->size), request) &&
      answer(request, received->descriptors)) {
    return true;
  }
  disconnect();
  return false;
}

bool KernelSpace::answer(const shim::ForkGate& request, std::span<UntrustedFd> descriptors) {
  const ProcessRecord& record = process_->record;
  Result<Fd> holder = request.wants_holder != 0 ? FileHolder::create() : Fd{};
  if (!holder.ok()) return false;
  if (!has_gate() || !record.has_own_gate) {
    Userfault gate(descriptors[0].take_userfault());
    // This works once only, so the descriptor cannot be another process's gate.
    if (!gate.handshake(Userfault::Events::forks).ok()) return false;
    keep_gate(std::move(gate));
    if (!has_gate()) return false;
    process_->mirror.edit()->has_own_gate = true;
    stop_holding();
  }
  wipes_.use(std::move(descriptors[1]));
  const std::array answer{holder->get()};
  const std::size_t count = holder->valid() ? 1 : 0;
  if (holder->valid()) {
    process_->mirror.edit()->holder_identity = file_holder_identity(*holder);
    process_->mirror.edit()->holder_is_mapped = request.maps_holder != 0;
    family_ = std::make_shared<ProcessFamily>(std::move(*holder));
  }
  if (family_) family_->proc = WipeFinder::keep_if_foreign(std::move(descriptors[2]));
  return socket_.send(shim::encode(request), std::span(answer).first(count)).ok();
}

void KernelSpace::keep_gate(Userfault gate) {
  close_gate();
  const ProcessRecord& record = process_->record;
  const PollKey key{PollKey::Kind::gate, process_->id};
  // An inherited gate is registered already, but for any mark that it was copied with.
  if (!gate.watch(shim::GatePages(record.identity_page).all, Userfault::Mode::marked).ok() ||
      !poller_.add(gate.fd().get(), key.packed(), Poller::Trigger::edge).ok()) {
    return;
  }
  gate_ = std::move(gate);
  hold();
  process_->mirror.edit()->gate_identity = gate_.identity();
  process_->mirror.edit()->parent_identity = 0;
}

void KernelSpace::close_gate() {
  if (has_gate()) poller_.remove(gate_.fd().get());
  gate_ = {};
}

void KernelSpace::join(std::shared_ptr<ProcessFamily> family) {
  family_ = std::move(family);
  is_held_ = family_ && !process_->record.has_own_gate;
  if (!is_held_) return;
  family_->holder.add(userfault_.fd());
  family_->holder.add(gate_.fd());
}

void KernelSpace::hold() {
  join(family_);
  const Status status = is_held_ ? family_->holder.commit() : Status{};
  if (!status.ok()) log::error("only the keeper holds a child's userfaultfd: {}", describe(status));
}

void KernelSpace::stop_holding() {
  if (!std::exchange(is_held_, false)) return;
  family_->holder.remove(userfault_.fd());
  family_->holder.remove(gate_.fd());
  static_cast<void>(family_->holder.commit());
}

PageRange KernelSpace::witnesses() const {
  return shim::GatePages(process_->record.identity_page).witnesses;
}

// Registering is the one change to an address space that the kernel allows during an event.
void KernelSpace::set_witness(std::size_t number) {
  static_cast<void>(
      userfault_.watch(only(witnesses().first + Pages{number}), Userfault::Mode::marked));
}

Status KernelSpace::check_witness(std::size_t number) {
  return check_registered(only(witnesses().first + Pages{number}));
}

Status KernelSpace::clear_witnesses() { return userfault_.unwatch(witnesses()); }

std::future<Wipes> KernelSpace::find_wipes() {
  // After a restart, its evictor is about to send the file again.
  if (process_->record.has_own_gate && !wipes_.has_heard_from_evictor()) return {};
  return wipes_.find(gate_, process_->record.identity_page, family_ ? family_->proc : nullptr);
}

Result<bool> KernelSpace::let_fork_pass(std::span<Process* const> unborn) {
  if (!has_gate()) {
    for (Process* child : unborn) child->mirror.edit()->parent_identity = 0;
    return false;
  }
  // Into the state directory, so that the next daemon can find the descriptor that it brings.
  Mirror& mirror = process_->mirror;
  Result<std::size_t> count = mirror.receive(
      kGateIndex, 1, [&](std::span<UserfaultMessage> place) { return read_from(gate_, place); });
  const UserfaultMessage& event = mirror.gate_event();
  if (!count.ok()) return count.status();
  if (*count == 0) return false;
  if (event.kind == UserfaultMessage::Kind::fork) {
    pass_on_gate(Userfault(Fd(event.child_descriptor())), unborn, Match::trust_one);
  }
  mirror.set_kind(kGateIndex, UserfaultMessage::Kind::none);
  return true;
}

void KernelSpace::pass_on_gate(Userfault gate, std::span<Process* const> unborn, Match match) {
  const bool is_sure = unborn.size() == 1 && match == Match::trust_one;
  const auto child = std::ranges::find_if(unborn, [&](const Process* candidate) {
    return candidate->space && (is_sure || of(*candidate).owns(gate));
  });
  if (child == unborn.end()) return;
  if (!is_beyond_descriptor_reserve(gate.fd())) return of(**child).keep_gate(std::move(gate));
  (*child)->mirror.edit()->parent_identity = 0;
}

// A page that the gate lets go of can be registered only in the same address space.
bool KernelSpace::owns(const Userfault& gate) const {
  const PageRange page = shim::GatePages(process_->record.identity_page).match;
  const auto is_free = [&] {
    return userfault_.watch(page, Userfault::Mode::marked).ok() && userfault_.unwatch(page).ok();
  };
  if (!gate.watch(page, Userfault::Mode::marked).ok() || is_free()) return false;
  const bool same = gate.unwatch(page).ok() && is_free();
  return gate.watch(page, Userfault::Mode::marked).ok() && same;
}

void KernelSpace::nudge() {
  // If the socket is full, the evictor has nudges enough.
  static_cast<void>(socket_.send(shim::encode(shim::Nudge{})));
}

void KernelSpace::dismiss_evictor() {
  process_->mirror.edit()->has_own_gate = false;
  hold();
  // First, since an evictor that came back to the next daemon would bring a Channel that it lacks.
  channel()->dismissed = 1;
  process_->mirror.edit()->has_channel = false;
  disconnect();
}

std::unique_ptr<AddressSpace> KernelSpace::adopt_child(int descriptor) {
  return std::make_unique<KernelSpace>(poller_, Userfault(Fd(descriptor)));
}

void KernelSpace::hand_down_to(AddressSpace& child) {
  auto& heir = static_cast<KernelSpace&>(child);
  heir.share_ban(ban_);
  heir.family_ = family_;
}

}  // namespace far
