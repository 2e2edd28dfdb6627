#include "base/fault_samples.h"

#include <asm/perf_regs.h>
#include <linux/perf_event.h>
#include <sys/syscall.h>

#include <atomic>

namespace far {
namespace {

/// The words of a record, in which registers come in the order of perf's numbers.
enum Word : std::uint8_t { header, address, abi, ax, bx, cx, dx, si, di, bp, sp, ip, flags, r8 };

constexpr std::uint64_t kRegisters = ((2ULL << PERF_REG_X86_FLAGS) - 1) | 0xffULL
                                                                              << PERF_REG_X86_R8;
constexpr std::size_t kWordsInRing = kPageSize / sizeof(std::uint64_t);

}  // namespace

Result<Fd> FaultSamples::open_event(pid_t thread) {
  perf_event_attr event{};
  event.size = sizeof event;
  event.type = PERF_TYPE_SOFTWARE;
  event.config = PERF_COUNT_SW_PAGE_FAULTS;
  event.sample_period = 1;
  event.sample_type = PERF_SAMPLE_ADDR | PERF_SAMPLE_REGS_USER;
  event.sample_regs_user = kRegisters;
  event.exclude_kernel = event.exclude_hv = event.remove_on_exec = 1;
  // So the ring's head is the start of the latest record.
  event.write_backward = 1;
  return Fd::of_call(::syscall(SYS_perf_event_open, &event, thread, -1, -1, PERF_FLAG_FD_CLOEXEC));
}

// The kernel overwrites a ring that is read-only, so nobody has to keep it empty.
FaultSamples::FaultSamples(const Fd& event)
    : ring_(Mapping::read_only(event, to_bytes(Pages{2}))) {}

std::optional<FaultSamples::Sample> FaultSamples::latest() const {
  auto& head = ring_.as<perf_event_mmap_page>()->data_head;
  const std::uint64_t start = std::atomic_ref(head).load(std::memory_order_acquire);
  const auto word = [&](std::size_t place) {
    return ring_.as<std::uint64_t>()[kWordsInRing + (start / sizeof start + place) % kWordsInRing];
  };
  if (static_cast<std::uint32_t>(word(header)) != PERF_RECORD_SAMPLE ||
      word(abi) != PERF_SAMPLE_REGS_ABI_64) {
    return {};
  }
  Sample sample{word(address),
                {word(ax), word(cx), word(dx), word(bx), word(sp), word(bp), word(si), word(di)},
                word(ip),
                word(flags)};
  for (std::size_t index = 0; index < 8; ++index) sample.general[8 + index] = word(r8 + index);
  return sample;
}

}  // namespace far
