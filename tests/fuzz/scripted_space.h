#pragma once

#include <deque>
#include <set>

#include "base/mapping.h"
#include "client/pager/layout/process.h"
#include "tests/fuzz/fuzzer.h"

namespace far::fuzz {

/// A process whose kernel says what it is told to.
class ScriptedSpace final : public AddressSpace {
 public:
  /// Marks a buffer whose page has been delivered, and that may have gone to another job since.
  static constexpr std::byte kStale{0xee};

  std::uint64_t identity() const override { return reinterpret_cast<std::uintptr_t>(this); }
  void report_as(Process&) override {}
  Result<std::size_t> read(std::span<UserfaultMessage> into) override {
    std::size_t count = 0;
    for (; count < into.size() && !messages.empty(); messages.pop_front()) {
      into[count++] = messages.front();
    }
    return count;
  }
  Status watch(PageRange) override { return answer; }
  Status unwatch(PageRange) override { return answer; }
  Progress copy(PageRange target, const std::byte* source, Waiters waiters) override {
    if (!answer.ok()) return {{}, answer};
    for (std::size_t at = 0; source != zero_pages() && at < target.length(); at += kPageSize) {
      insist(std::exchange(const_cast<std::byte&>(source[at]), kStale) != kStale,
             "a process gets no page that a buffer held before");
    }
    if (waiters == Waiters::wake) wake(target);
    return {target.size(), {}};
  }
  Status poison(PageNumber) override { return answer; }
  void wake(PageRange range) override {
    std::erase_if(awaited, [&](PageNumber page) { return range.contains(page); });
  }
  Status check_quiet() override {
    return answer.code == EAGAIN || answer.code == ESRCH ? answer : Status{};
  }
  Status check_registered(PageRange) override { return answer; }
  std::unique_ptr<AddressSpace> adopt_child(int) override {
    return std::make_unique<ScriptedSpace>();
  }
  bool is_forking() override { return answer.code == EAGAIN; }
  void set_witness(std::size_t) override {}
  Status check_witness(std::size_t) override { return answer; }
  Status clear_witnesses() override { return answer; }
  std::future<Wipes> find_wipes() override {
    std::promise<Wipes> wipes;
    wipes.set_value(answer.ok() ? Wipes(std::in_place) : std::nullopt);
    return wipes.get_future();
  }
  Result<bool> let_fork_pass(std::span<Process* const>) override { return false; }
  shim::Channel* channel() override { return memory.as<shim::Channel>(); }
  bool connected() const override { return has_socket; }
  void nudge() override {}
  void wake_threads(std::atomic<std::uint32_t>&) override {}
  Interpreter* interpreter() override { return its_interpreter; }

  std::span<std::byte> line_area() override {
    return memory.bytes().subspan(std::min(memory.bytes().size(), shim::kLineAreaOffset));
  }

  void connect(Bytes line_area_size = {}) {
    if (channel() == nullptr) memory = Mapping::anonymous(shim::channel_file_size(line_area_size));
    has_socket = true;
  }

  void request(const shim::Request& wanted) {
    channel()->request = wanted;
    ++channel()->asked;
  }

  void fault(PageNumber page) {
    awaited.insert(page);
    messages.push_back({.kind = UserfaultMessage::Kind::fault, .words = {0, page.address(), 1}});
  }

  /// Gives every page of the posted task the same outcome, and the same first byte.
  void finish_task(shim::Outcome outcome, std::uint8_t content) {
    shim::Task& task = channel()->task;
    task.outcomes.fill(outcome);
    std::size_t pages = 0;
    for (std::size_t run = 0; run < std::min<std::size_t>(task.run_count, task.runs.size());
         ++run) {
      pages = std::min(pages + task.runs[run].size().count, shim::kTaskPages);
    }
    const auto byte = static_cast<std::byte>(content % 128);
    std::fill_n(channel()->outbox.begin(), pages, byte);
    for (std::size_t page = 0; page < pages; ++page) channel()->outbox[page * kPageSize] = byte;
    task.state = shim::Task::State::done;
  }

  std::deque<UserfaultMessage> messages;
  /// The pages on which a thread sleeps.
  std::set<PageNumber> awaited;
  Interpreter* its_interpreter = nullptr;
  /// Of every call that can fail.
  Status answer;
  Mapping memory;
  bool has_socket = false;
};

inline ScriptedSpace& space_of(const Process& process) {
  return static_cast<ScriptedSpace&>(*process.space);
}

}  // namespace far::fuzz
