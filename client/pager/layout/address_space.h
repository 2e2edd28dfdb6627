#pragma once

#include <cstdint>
#include <future>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "base/userfault.h"
#include "client/pager/layout/interpreter.h"
#include "proto/shim_channel.h"

namespace far {

/// What differs among the kernels that far runs on.
struct KernelQuirks {
  /// The event of an mremap that both moves and shrinks has the old length, as in Linux 6.12.
  bool overstates_remaps = false;
};

/// The ranges that have MADV_WIPEONFORK, or nothing if there is no telling.
using Wipes = std::optional<std::vector<PageRange>>;

class Process;

/// One process as the pager sees it: the calls of Userfault, and a way to reach its shim.
class AddressSpace {
 public:
  virtual ~AddressSpace() = default;

  /// Tells it from every other live one, also after the daemon restarts.
  virtual std::uint64_t identity() const = 0;
  /// From now on, report its messages and nudges to the pager under the number of `process`.
  virtual void report_as(Process& process) = 0;
  virtual Result<std::size_t> read(std::span<UserfaultMessage> messages) = 0;
  virtual Status watch(PageRange range) = 0;
  virtual Status unwatch(PageRange range) = 0;
  /// The only call that a mover may make.
  virtual Progress copy(PageRange target, const std::byte* source, Waiters waiters) = 0;
  virtual Status poison(PageNumber page) = 0;
  virtual void wake(PageRange range) = 0;
  virtual Status check_quiet() = 0;
  virtual Status check_registered(PageRange range) = 0;
  /// Takes over the child that a fork event announced.
  virtual std::unique_ptr<AddressSpace> adopt_child(int descriptor) = 0;
  /// Gives a child what it inherits, before the pager takes it on.
  virtual void hand_down_to(AddressSpace& /*child*/) {}
  /// Whether a fork may have copied the address space, and has yet to start its child.
  virtual bool is_forking() = 0;
  /// A witness is a flag in the address space, which a fork copies with the mappings. So a child
  /// that has one was copied after it was set. There are GatePages::kWitnesses, numbered from zero.
  virtual void set_witness(std::size_t number) = 0;
  /// ENOENT if it is not set, and otherwise as check_registered().
  virtual Status check_witness(std::size_t number) = 0;
  virtual Status clear_witnesses() = 0;
  /// Asks the kernel, while a fork waits at the gate. Invalid if it is to be asked again later.
  virtual std::future<Wipes> find_wipes() = 0;
  /// Lets one fork through the gate, whose child is among `unborn`. Returns false if none waits
  /// there, and fails if it is to be tried again.
  virtual Result<bool> let_fork_pass(std::span<Process* const> unborn) = 0;

  /// Null until the process first connects, and then valid for good.
  virtual shim::Channel* channel() = 0;
  /// Whether an evictor is listening.
  virtual bool connected() const = 0;
  virtual void nudge() = 0;
  /// Takes over what the evictor keeps open, and has it end. It must have no task.
  virtual void dismiss_evictor() {}
  /// Wakes the threads that wait on a futex in its Channel or its LineArea.
  virtual void wake_threads(std::atomic<std::uint32_t>& futex) = 0;
  /// A LineArea and its caches. It comes with the Channel, if the job has short lines.
  virtual std::span<std::byte> line_area() { return {}; }
  /// Readies whole pages of that for use. Returns false unless the process has faulted them in.
  virtual bool take_lines_memory(std::span<std::byte> /*memory*/) { return true; }
  virtual void free_lines_memory(std::span<std::byte> /*memory*/) {}
  /// Null until the process first connects, and then valid for good.
  virtual Interpreter* interpreter() { return nullptr; }
};

}  // namespace far
