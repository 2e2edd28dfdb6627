#pragma once

#include <bit>
#include <memory>

#include "base/poller.h"
#include "base/shared_memory.h"
#include "base/untrusted_socket.h"
#include "client/pager/address_space.h"
#include "client/pager/tables.h"
#include "proto/shim_messages.h"

namespace far {

/// What a worker's poller reports: a kind, and a process's or a connection's number.
struct PollKey {
  enum class Kind : std::uint32_t { wake, userfault, evictor, caller, gate };

  Kind kind = Kind::wake;
  std::uint32_t number = 0;

  std::uint64_t packed() const { return std::bit_cast<std::uint64_t>(*this); }
  static PollKey unpack(std::uint64_t key) { return std::bit_cast<PollKey>(key); }
};

/// A real process: its userfaultfd and, while it has an evictor, its socket, its Channel and its
/// fork gate.
class KernelSpace final : public AddressSpace {
 public:
  /// Until when the processes that share it are not read, because one of them made a read wait.
  using Ban = std::shared_ptr<Instant>;

  KernelSpace(Poller& poller, Userfault userfault, SharedMemory channel = {});
  ~KernelSpace() override;

  /// Answers the evictor on `socket`, making a Channel if there is none. Throws Error.
  void connect(UntrustedSocket& socket, const shim::Token& token, const Fd& device);
  /// Its children inherit it.
  void share_ban(Ban ban) { ban_ = std::move(ban); }
  /// Takes a Nudge or a ForkGate. Returns false, and disconnects, on anything else.
  bool hear_evictor(std::uint32_t user, ProcessRecord& record);
  /// Call it after report_as().
  void keep_gate(Userfault gate);
  std::uint64_t channel_identity() const { return SharedMemory::identity_of(channel_.fd().get()); }

  std::uint64_t identity() const override { return userfault_.identity(); }
  void report_as(std::uint32_t process) override;
  Result<std::size_t> read(std::span<UserfaultMessage> messages) override {
    return read_from(userfault_, messages);
  }
  Status watch(PageRange range) override { return userfault_.watch(range, Userfault::Mode::paged); }
  Progress copy(PageRange target, const std::byte* source) override {
    return userfault_.copy(target, source);
  }
  Status poison(PageNumber page) override { return userfault_.poison(page); }
  void wake(PageRange range) override { static_cast<void>(userfault_.wake(range)); }
  Status check_quiet() override { return userfault_.check_quiet(); }
  Status check_registered(PageRange range) override { return userfault_.check_registered(range); }
  std::unique_ptr<AddressSpace> adopt_child(int descriptor) override;
  Result<bool> let_fork_pass() override;

  shim::Channel* channel() override { return channel_.as<shim::Channel>(); }
  bool connected() const override { return socket_.valid(); }
  void nudge() override;
  void wake_requester() override { SharedMemory::wake_waiters(channel()->answered); }

 private:
  Result<std::size_t> read_from(const Userfault& source, std::span<UserfaultMessage> messages);
  void set_up_gate(Userfault gate, ProcessRecord& record);
  void close_gate();
  void disconnect();

  Poller& poller_;
  Userfault userfault_;
  /// A fork waits for its event here after that of `userfault_`, and only then starts the child.
  Userfault gate_;
  SharedMemory channel_;
  UntrustedSocket socket_;
  bool reads_can_wait_;
  Ban ban_ = std::make_shared<Instant>();
  std::uint32_t process_ = 0;
};

}  // namespace far
