#include "tests/runahead/cpu.h"

#include <sys/mman.h>

#include <csetjmp>
#include <cstddef>
#include <cstring>
#include <stdexcept>

extern "C" {
__attribute__((visibility("hidden"))) far::runahead::test::Snapshot far_cpu_snapshot;
/// Loads the snapshot and goes to `code`. Returns whether that left by far_cpu_landed.
bool far_cpu_enter(std::uint64_t code, bool has_avx512);
void far_cpu_fell_through();
void far_cpu_landed();
}

asm(R"(
  .pushsection .text
  .lcomm far_cpu_stack, 8
  .lcomm far_cpu_code, 8
  .lcomm far_cpu_is_wide, 1
  .lcomm far_cpu_has_landed, 1
  .macro far_cpu_move loads, instruction, name, offset
    .if \loads
      \instruction far_cpu_snapshot+\offset(%rip), %\name
    .else
      \instruction %\name, far_cpu_snapshot+\offset(%rip)
    .endif
  .endm
  .macro far_cpu_general loads
    .set far_cpu_place, 0
    .irp name, rax,rcx,rdx,rbx,rsp,rbp,rsi,rdi,r8,r9,r10,r11,r12,r13,r14,r15
      far_cpu_move \loads, movq, \name, far_cpu_place
      .set far_cpu_place, far_cpu_place+8
    .endr
  .endm
  .macro far_cpu_vectors loads
    .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15
      far_cpu_move \loads, vmovdqu, ymm\n, 192+64*\n
    .endr
  .endm
  .macro far_cpu_wide_vectors loads
    .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31
      far_cpu_move \loads, vmovdqu64, zmm\n, 192+64*\n
    .endr
    .irp n, 0,1,2,3,4,5,6,7
      far_cpu_move \loads, kmovq, k\n, 128+8*\n
    .endr
  .endm

  .globl far_cpu_enter, far_cpu_landed, far_cpu_fell_through
far_cpu_enter:
  .irp name, rbx,rbp,r12,r13,r14,r15
    push %\name
  .endr
  mov %rsp, far_cpu_stack(%rip)
  mov %rdi, far_cpu_code(%rip)
  mov %sil, far_cpu_is_wide(%rip)
  movb $0, far_cpu_has_landed(%rip)
  far_cpu_vectors 1
  test %sil, %sil
  jz 1f
  far_cpu_wide_vectors 1
1:
  pushq far_cpu_snapshot+2240(%rip)
  popfq
  far_cpu_general 1
  jmp *far_cpu_code(%rip)

far_cpu_landed:
  movb $1, far_cpu_has_landed(%rip)
far_cpu_fell_through:
  far_cpu_general 0
  mov far_cpu_stack(%rip), %rsp
  pushfq
  popq far_cpu_snapshot+2240(%rip)
  far_cpu_vectors 0
  cmpb $0, far_cpu_is_wide(%rip)
  jz 1f
  far_cpu_wide_vectors 0
1:
  vzeroupper
  fninit
  .irp name, r15,r14,r13,r12,rbp,rbx
    pop %\name
  .endr
  movzbl far_cpu_has_landed(%rip), %eax
  ret
  .popsection
)");

namespace far::runahead::test {
namespace {

static_assert(offsetof(Snapshot, masks) == 128 && offsetof(Snapshot, vectors) == 192 &&
              offsetof(Snapshot, flags) == 2240);

constexpr std::size_t kMappedSize = 3 * 4096UL;

sigjmp_buf after_trap;
volatile std::sig_atomic_t is_in_trial = 0;

void on_trap(int signal) {
  if (is_in_trial != 0) siglongjmp(after_trap, signal);
  std::signal(signal, SIG_DFL);
}

void write_jump(std::uint64_t address, void (*target)()) {
  constexpr std::array<std::uint8_t, 6> kThroughNextWord{0xff, 0x25};
  auto* place = reinterpret_cast<std::uint8_t*>(address);
  std::memcpy(place, kThroughNextWord.data(), kThroughNextWord.size());
  std::memcpy(place + kThroughNextWord.size(), &target, sizeof target);
}

}  // namespace

Cpu::Cpu() : signal_stack_(256 * 1024UL) {
  void* pages = ::mmap(nullptr, kMappedSize, PROT_READ | PROT_WRITE | PROT_EXEC,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_32BIT, -1, 0);
  if (pages == MAP_FAILED) throw std::runtime_error("cannot map an executable page");
  base_ = reinterpret_cast<std::uint64_t>(pages);
  write_jump(landing_address(), far_cpu_landed);
  const stack_t stack{.ss_sp = signal_stack_.data(), .ss_size = signal_stack_.size()};
  ::sigaltstack(&stack, &former_stack_);
  struct sigaction action {};
  action.sa_handler = on_trap;
  action.sa_flags = SA_ONSTACK | SA_NODEFER;
  for (std::size_t trap = 0; trap < kTraps.size(); ++trap) {
    ::sigaction(kTraps[trap], &action, &former_actions_[trap]);
  }
}

Cpu::~Cpu() {
  for (std::size_t trap = 0; trap < kTraps.size(); ++trap) {
    ::sigaction(kTraps[trap], &former_actions_[trap], nullptr);
  }
  ::sigaltstack(&former_stack_, nullptr);
  ::munmap(reinterpret_cast<void*>(base_), kMappedSize);
}

bool Cpu::has_avx512() { return __builtin_cpu_supports("avx512bw"); }

std::uint64_t Cpu::thread_pointer() {
  return reinterpret_cast<std::uint64_t>(__builtin_thread_pointer());
}

Cpu::Ending Cpu::run(std::uint64_t address, std::span<const std::uint8_t> code,
                     Snapshot& snapshot) {
  std::memcpy(reinterpret_cast<void*>(address), code.data(), code.size());
  write_jump(address + code.size(), far_cpu_fell_through);
  auto* memory = reinterpret_cast<void*>(memory_address());
  std::memcpy(memory, snapshot.memory.data(), Snapshot::kMemorySize);
  far_cpu_snapshot = snapshot;
  if (const int signal = sigsetjmp(after_trap, 0); signal != 0) {
    is_in_trial = 0;
    return {.signal = signal};
  }
  is_in_trial = 1;
  const bool has_jumped = far_cpu_enter(address, has_avx512());
  is_in_trial = 0;
  snapshot = far_cpu_snapshot;
  std::memcpy(snapshot.memory.data(), memory, Snapshot::kMemorySize);
  return {.has_jumped = has_jumped};
}

}  // namespace far::runahead::test
