#pragma once

#include <bit>
#include <memory>

#include "client/daemon/kernel/interpreter_link.h"
#include "client/daemon/kernel/wipe_finder.h"
#include "client/pager/layout/process.h"
#include "client/system/descriptor_reserve.h"
#include "client/system/file_holder.h"
#include "client/system/poller.h"
#include "client/system/shared_memory.h"
#include "client/system/untrusted_socket.h"
#include "proto/shim_messages.h"

namespace far {

/// What a worker's poller reports: a kind, and a process's or a connection's number.
struct PollKey {
  enum class Kind : std::uint32_t { wake, userfault, evictor, caller, gate, interpreter };

  Kind kind = Kind::wake;
  std::uint32_t number = 0;

  std::uint64_t packed() const { return std::bit_cast<std::uint64_t>(*this); }
  static PollKey unpack(std::uint64_t key) { return std::bit_cast<PollKey>(key); }
};

/// What a process that has an evictor shares with its descendants that have none.
struct ProcessFamily {
  explicit ProcessFamily(Fd socket) : holder(std::move(socket)) {}

  FileHolder holder;
  WipeFinder::Proc proc;
};

/// A real process: its userfaultfd, its fork gate and, while it has an evictor, its socket and its
/// Channel. An evictor keeps its process's userfaultfd and gate open. Those of a process without
/// one are in the FileHolder of its nearest ancestor that had one.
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
  bool hear_evictor();

  // Call these after report_as().
  void keep_gate(Userfault gate);
  bool has_gate() const { return gate_.fd().valid(); }
  /// The holder is for its children, and for itself unless it has an evictor.
  void join(std::shared_ptr<ProcessFamily> family);
  bool has_family() const { return family_ != nullptr; }
  /// Gives the gate that a gate's event brought to the one of `unborn` that it belongs to.
  enum class Match : bool { trust_one, test_even_one };
  static void pass_on_gate(Userfault gate, std::span<Process* const> unborn, Match match);

  static KernelSpace& of(const Process& process) {
    return static_cast<KernelSpace&>(*process.space);
  }
  std::uint64_t channel_identity() const { return SharedMemory::identity_of(channel_.fd().get()); }

  std::uint64_t identity() const override { return userfault_.identity(); }
  void report_as(Process& process) override;
  Result<std::size_t> read(std::span<UserfaultMessage> messages) override {
    return read_from(userfault_, messages);
  }
  Status watch(PageRange range) override { return userfault_.watch(range, Userfault::Mode::paged); }
  Status unwatch(PageRange range) override { return userfault_.unwatch(range); }
  Progress copy(PageRange target, const std::byte* source, Waiters waiters) override {
    return userfault_.copy(target, source, waiters);
  }
  Status poison(PageNumber page) override { return userfault_.poison(page); }
  void wake(PageRange range) override { static_cast<void>(userfault_.wake(range)); }
  Status check_quiet() override { return userfault_.check_quiet(); }
  Status check_registered(PageRange range) override { return userfault_.check_registered(range); }
  std::unique_ptr<AddressSpace> adopt_child(int descriptor) override;
  void hand_down_to(AddressSpace& child) override;
  bool is_forking() override { return !has_gate() || gate_.check_quiet().code == EAGAIN; }
  void set_witness(std::size_t number) override;
  Status check_witness(std::size_t number) override;
  Status clear_witnesses() override;
  std::future<Wipes> find_wipes() override;
  Result<bool> let_fork_pass(std::span<Process* const> unborn) override;

  shim::Channel* channel() override { return channel_.as<shim::Channel>(); }
  bool connected() const override { return socket_.valid(); }
  void nudge() override;
  void dismiss_evictor() override;
  void wake_threads(std::atomic<std::uint32_t>& futex) override {
    SharedMemory::wake_waiters(futex);
  }
  std::span<std::byte> line_area() override {
    return channel_.bytes().subspan(std::min(channel_.bytes().size(), shim::kLineAreaOffset));
  }
  bool take_lines_memory(std::span<std::byte> memory) override {
    return SharedMemory::map_in(memory);
  }
  void free_lines_memory(std::span<std::byte> memory) override { SharedMemory::free(memory); }
  Interpreter* interpreter() override { return interpreter_.get(); }

 private:
  Result<std::size_t> read_from(const Userfault& source, std::span<UserfaultMessage> messages);
  bool answer(const shim::ForkGate& request, std::span<UntrustedFd> descriptors);
  bool owns(const Userfault& gate) const;
  PageRange witnesses() const;
  void hold();
  void stop_holding();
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
  std::shared_ptr<ProcessFamily> family_;
  bool is_held_ = false;
  WipeFinder wipes_;
  std::unique_ptr<InterpreterLink> interpreter_;
  Process* process_ = nullptr;
};

}  // namespace far
