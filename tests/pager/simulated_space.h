#pragma once

#include <sys/mman.h>

#include <thread>

#include "client/pager/layout/process.h"
#include "tests/pager/simulated_interpreter.h"
#include "tests/pager/watched_store.h"

namespace far::testing {

/// What the pager sees of one simulated process.
class SimulatedSpace final : public AddressSpace {
 public:
  /// What all the spaces of one daemon share.
  struct Surroundings {
    std::unique_ptr<SimulatedSpace> space_of(std::uint64_t identity) const {
      for (const auto& one : programs) {
        if (one->kernel.identity == identity) return std::make_unique<SimulatedSpace>(*this, *one);
      }
      throw Error("the pager names process {}, which never was", identity);
    }

    World& world;
    Programs& programs;
    Interlude& interlude;
    const WatchedStore& store;
    std::thread::id worker = std::this_thread::get_id();
  };

  SimulatedSpace(const Surroundings& around, SimulatedProgram& its_program)
      : program(its_program),
        its_interpreter(around.world, program, around.interlude),
        around_(around),
        kernel_(program.kernel) {}

  std::uint64_t identity() const override { return kernel_.identity; }
  void report_as(Process&) override { kernel_.gate_became_readable = true; }
  Result<std::size_t> read(std::span<UserfaultMessage> messages) override {
    return call([&] {
      const std::size_t count = kernel_.read(messages);
      const bool is_evicting =
          program.evictor && channel()->task.state == shim::Task::State::running;
      for (const UserfaultMessage& message : messages.first(is_evicting ? count : 0)) {
        const bool is_fault = message.kind == UserfaultMessage::Kind::fault;
        around_.world.saw(is_fault ? "a fault is read in mid-task"
                                   : "an event is read in mid-task");
      }
      return count;
    });
  }
  Status watch(PageRange range) override {
    return call([&] { return kernel_.watch(range); });
  }
  Status unwatch(PageRange) override { return {ENOSYS}; }
  Progress copy(PageRange target, const std::byte* source, Waiters waiters) override {
    if (target.first != SimulatedKernel::kIdentityPage && source != zero_pages())
      around_.store.check_came_direct(source);
    return call([&] { return kernel_.copy(target, source, waiters); });
  }
  Status poison(PageNumber page) override {
    return call([&] { return kernel_.poison(page); });
  }
  void wake(PageRange range) override {
    call([&] { return kernel_.wake(range), true; });
  }
  Status check_quiet() override {
    return call([&] { return kernel_.check_quiet(); });
  }
  Status check_registered(PageRange range) override {
    return call([&] { return kernel_.check_registered(range); });
  }
  std::unique_ptr<AddressSpace> adopt_child(int descriptor) override {
    return around_.space_of(static_cast<std::uint64_t>(descriptor));
  }
  bool is_forking() override {
    return call([&] { return kernel_.forks_under_way > 0; });
  }
  void set_witness(std::size_t number) override {
    call([&] { return kernel_.witnesses.set(number).any(); });
  }
  Status check_witness(std::size_t number) override {
    return call([&] {
      const Status status = kernel_.check_quiet();
      if (!status.ok()) return status;
      return Status{kernel_.witnesses.test(number) ? 0 : ENOENT};
    });
  }
  Status clear_witnesses() override {
    return call([&] { return kernel_.witnesses.reset(), Status{}; });
  }
  std::future<Wipes> find_wipes() override {
    std::promise<Wipes> wipes;
    wipes.set_value(call([&] { return kernel_.wipes(); }));
    return wipes.get_future();
  }
  Result<bool> let_fork_pass(std::span<Process* const> unborn) override {
    return call([&] {
      if (kernel_.forks_at_gate.empty()) return false;
      for (Process* child : unborn) {
        if (child->record.identity == kernel_.forks_at_gate.front())
          child->mirror.edit()->parent_identity = 0;
      }
      kernel_.forks_at_gate.pop_front();
      return around_.world.saw("a fork passes the gate");
    });
  }
  shim::Channel* channel() override {
    return program.evictor ? &program.evictor->channel() : nullptr;
  }
  bool connected() const override { return has_socket; }
  void nudge() override {
    call([&] { return program.evictor->nudged = true; });
  }
  void wake_threads(std::atomic<std::uint32_t>&) override { around_.interlude(); }
  std::span<std::byte> line_area() override {
    return program.evictor ? program.evictor->line_memory() : std::span<std::byte>{};
  }
  bool take_lines_memory(std::span<std::byte>) override {
    return call([&] { return !around_.world.one_in(16); });
  }
  void free_lines_memory(std::span<std::byte> memory) override {
    call([&] { return ::madvise(memory.data(), memory.size(), MADV_DONTNEED); });
  }
  Interpreter* interpreter() override {
    return around_.world.scenario.runahead && program.evictor ? &its_interpreter : nullptr;
  }

  SimulatedProgram& program;
  SimulatedInterpreter its_interpreter;
  bool has_socket = false;

 private:
  template <typename Call>
  std::invoke_result_t<Call> call(Call system_call) {
    const bool is_worker = std::this_thread::get_id() == around_.worker;
    if (is_worker) around_.interlude();
    std::unique_lock lock(around_.world.kernel_lock);
    const auto result = system_call();
    around_.world.saw("a mover's thread copies", !is_worker);
    lock.unlock();
    if (is_worker) around_.interlude();
    return result;
  }

  const Surroundings& around_;
  SimulatedKernel& kernel_;
};

}  // namespace far::testing
