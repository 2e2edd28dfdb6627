#include "client/daemon/restart/takeover.h"

#include "base/log.h"

namespace far {
namespace {

/// Nothing tells whether such a process is alive, and it waits for less than this by default.
constexpr Duration kLongestUnseenAbsence = std::chrono::minutes(15);

Userfault copy_of(const Userfault& kept) {
  return require(kept.duplicate(), "take over a process");
}

}  // namespace

void Takeover::start(const Inheritance& inherited) {
  started_at_ = Clock::now();
  std::map<std::uint64_t, const Userfault*> by_identity;
  for (const auto& [number, userfault] : inherited.userfaults) {
    by_identity[userfault.identity()] = &userfault;
  }
  pager_.replay_journals(
      [&](const UserfaultMessage& fork) -> std::unique_ptr<AddressSpace> {
        const auto by_number = inherited.userfaults.find(fork.child_descriptor());
        const Userfault* kept =
            by_number == inherited.userfaults.end() ? nullptr : &by_number->second;
        if (fork.child_identity() != 0) kept = by_identity[fork.child_identity()];
        return kept == nullptr ? nullptr : std::make_unique<KernelSpace>(poller_, copy_of(*kept));
      },
      started_at_);

  for (Process* process : pager_.processes().all()) {
    if (!process->space) take_back(*process, by_identity[process->record.identity], inherited);
  }
  std::map<std::uint64_t, std::shared_ptr<ProcessFamily>> families;
  for (Process* process : pager_.processes().all()) {
    if (!process->space) continue;
    KernelSpace& space = KernelSpace::of(*process);
    if (const Userfault* gate = by_identity[process->record.gate_identity]) {
      space.keep_gate(copy_of(*gate));
    }
    std::shared_ptr<ProcessFamily>& family = families[process->record.holder_identity];
    if (Fd socket = family ? Fd{} : inherited.copy_of_file(process->record.holder_identity);
        socket.valid()) {
      family = std::make_shared<ProcessFamily>(std::move(socket));
    }
    space.join(family);
  }
  // A fork that was replayed has a child to add.
  for (const auto& [identity, family] : families) {
    if (family) static_cast<void>(family->holder.commit());
  }
  for (Process* process : pager_.processes().all()) {
    finish_gate_event(*process, inherited);
  }
  sweep_absent();
}

void Takeover::take_back(Process& process, const Userfault* kept, const Inheritance& inherited) {
  const ProcessRecord& record = process.record;
  if (process.fence.has_ended() || inherited.ended.contains(record.identity))
    return pager_.drop(process);
  if (kept == nullptr && !record.has_channel) {
    log::info("{}: a child that has no evictor waits until an ancestor comes back",
              process.job.label);
  }
  Fd channel = inherited.copy_of_file(record.channel_identity);
  if (kept == nullptr || (record.has_channel && !channel.valid())) {
    absent_[process.id] = kept == nullptr ? Userfault{} : copy_of(*kept);
    return;
  }
  // At once, since its evictor cannot come back while it is itself in a fault or an event.
  const Bytes size = shim::channel_file_size(record.line_area_size);
  resume(process, copy_of(*kept),
         record.has_channel ? SharedMemory::adopt(std::move(channel), size) : SharedMemory{});
}

void Takeover::finish_gate_event(Process& parent, const Inheritance& inherited) {
  const UserfaultMessage& event = parent.mirror.gate_event();
  const auto gate = inherited.userfaults.find(event.child_descriptor());
  if (event.kind == UserfaultMessage::Kind::fork && gate != inherited.userfaults.end()) {
    KernelSpace::pass_on_gate(copy_of(gate->second), pager_.processes().unborn_children_of(parent),
                              KernelSpace::Match::test_even_one);
  }
  parent.mirror.set_kind(kGateIndex, UserfaultMessage::Kind::none);
}

void Takeover::resume(Process& process, Userfault userfault, SharedMemory channel) {
  pager_.resume(process,
                std::make_unique<KernelSpace>(poller_, std::move(userfault), std::move(channel)));
  absent_.erase(process.id);
}

bool Takeover::on_return(Process& process,
                         std::span<UntrustedFd, UnixSocket::kMostDescriptors> sent) {
  const ProcessRecord& record = process.record;
  if (!process.space && !sent[0].valid()) {
    // The last daemon died before this process received its Channel.
    Userfault& kept = absent_[process.id];
    if (!kept.fd().valid()) return false;
    resume(process, std::move(kept));
  } else if (!process.space) {
    Userfault userfault(sent[0].take_userfault());
    if (userfault.identity() != record.identity) throw Error("that is not its userfaultfd");
    const Bytes size = shim::channel_file_size(record.line_area_size);
    resume(process, std::move(userfault),
           SharedMemory::adopt(sent[1].take_shared_memory(size.count), size));
  }
  KernelSpace& space = KernelSpace::of(process);
  if (Userfault gate(sent[2].take_userfault());
      !space.has_gate() && gate.fd().valid() && gate.identity() == record.gate_identity) {
    space.keep_gate(std::move(gate));
  }
  if (Fd socket = sent[3].take_file_holder();
      !space.has_family() && socket.valid() &&
      file_holder_identity(socket) == record.holder_identity) {
    take_held_by(std::make_shared<ProcessFamily>(std::move(socket)), process);
  }
  return true;
}

void Takeover::take_held_by(const std::shared_ptr<ProcessFamily>& family, const Process& parent) {
  std::map<std::uint64_t, Userfault> held;
  for (UntrustedFd& file : family->holder.copy_all(parent.job.user)) {
    Userfault userfault(file.take_userfault());
    if (userfault.fd().valid()) held[userfault.identity()] = std::move(userfault);
  }
  for (Process* process : pager_.processes().all()) {
    if (process->record.holder_identity != parent.record.holder_identity) continue;
    const ProcessRecord& record = process->record;
    if (!process->space && held.contains(record.identity)) {
      if (record.has_channel) {
        absent_[process->id] = std::move(held[record.identity]);
        continue;
      }
      resume(*process, std::move(held[record.identity]));
      if (held.contains(record.gate_identity)) {
        KernelSpace::of(*process).keep_gate(std::move(held[record.gate_identity]));
      }
    }
    if (process->space) KernelSpace::of(*process).join(family);
  }
}

void Takeover::sweep_absent() {
  std::erase_if(absent_, [&](const auto& entry) {
    const auto& [id, userfault] = entry;
    Process& process = *pager_.processes().find(id);
    const bool over = userfault.fd().valid() ? userfault.check_quiet().code == ESRCH
                                             : Clock::now() - started_at_ > kLongestUnseenAbsence;
    if (over && !userfault.fd().valid() && !process.record.has_channel) {
      log::warning(
          "{}: no ancestor came back for a child that has no evictor; if it "
          "still runs, end it, as it waits for good at its next far page",
          process.job.label);
    }
    if (over) pager_.drop(process);
    return over;
  });
}

}  // namespace far
