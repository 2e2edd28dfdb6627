// Takes memory with no call that the shim sees, or that far cannot page. Each argument is a step;
// kSteps lists them.

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string_view>
#include <thread>
#include <vector>

namespace {

constexpr std::size_t kSize = 96UL << 20U;

#ifdef FAR_WITH_GLOBAL_ARRAY
char global_array[kSize];
#else
char* const global_array = nullptr;
#endif
std::vector<char*> filled;

void fill(void* memory) { filled.push_back(static_cast<char*>(std::memset(memory, 1, kSize))); }

void check() {
  for (const char* memory : filled) {
    if (memory[0] != 1 || std::memcmp(memory, memory + 1, kSize - 1) != 0) std::abort();
  }
}

void fill_stack() {
  std::array<char, kSize> frame;
  fill(frame.data());
  filled.pop_back();
}

void* map(int flags) {
  return ::mmap(nullptr, kSize, PROT_READ | PROT_WRITE, flags | MAP_ANONYMOUS, -1, 0);
}

/// As Go's runtime does.
void* map_without_libc(void* place = nullptr) {
  register long flags asm("r10") = MAP_PRIVATE | MAP_ANONYMOUS | (place != nullptr ? MAP_FIXED : 0);
  register long file asm("r8") = -1;
  register long offset asm("r9") = 0;
  long result = SYS_mmap;
  asm volatile("syscall"
               : "+a"(result)
               : "D"(place), "S"(kSize), "d"(long{PROT_READ | PROT_WRITE}), "r"(flags), "r"(file),
                 "r"(offset)
               : "rcx", "r11", "memory");
  return reinterpret_cast<void*>(result);
}

void read_input_as_mapping() {
  const void* file = ::mmap(nullptr, kSize, PROT_READ, MAP_PRIVATE, STDIN_FILENO, 0);
  if (std::memchr(file, 1, kSize) != nullptr) std::abort();
}

void spin() {
  for (const auto end = std::clock() + CLOCKS_PER_SEC / 10; std::clock() < end;) continue;
}

void use_signal_stack_as_data() {
  static std::array<char, 64UL << 10U> memory{};
  const stack_t stack{.ss_sp = memory.data(), .ss_size = memory.size()};
  if (::sigaltstack(&stack, nullptr) != 0) std::abort();
  spin();
  if (memory != decltype(memory){}) std::abort();
}

const std::map<std::string_view, void (*)()> kSteps{
    {"global", [] { fill(global_array); }},
    {"raw", [] { fill(map_without_libc()); }},
    {"thread", [] { std::thread([] { fill(map_without_libc()); }).join(); }},
    {"again", [] { fill(map_without_libc(filled.back())); }},
    {"stack", fill_stack},
    {"spin", spin},
    {"signal-stack", use_signal_stack_as_data},
    {"check", check},
    {"exit", [] { ::syscall(SYS_exit, 7); }},
    {"shared", [] { fill(map(MAP_SHARED)); }},
    {"locked", [] { fill(map(MAP_PRIVATE | MAP_LOCKED)); }},
    {"file", read_input_as_mapping},
    {"heap", [] { fill(map(MAP_PRIVATE)); }},
    {"stubborn", [] { std::signal(SIGTERM, SIG_IGN); }},
    {"pause", [] { std::printf("paused %d\n", ::getpid()), std::fflush(stdout), std::getchar(); }},
};

}  // namespace

int main(int argc, char** argv) {
  for (int index = 1; index < argc; ++index) kSteps.at(argv[index])();
}
