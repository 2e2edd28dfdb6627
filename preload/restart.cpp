// Two kinds of program cannot start with the shim as they are, so they are run again at once:
// - One that is built with a sanitizer, which must be the first to see its calls. It loses the
// shim.
// - One with LD_AUDIT, for which the loader leaves too little thread-local storage. It gets more.
//
// The loader calls this while it relocates the library, just before it would find that storage
// lacking; see early.ld. So nothing here may call libc, or use any address that it has to fill in,
// other than those in kFilledEarlier.

#include <elf.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <climits>
#include <cstddef>

// NOLINTBEGIN(bugprone-reserved-identifier,modernize-avoid-c-arrays)
#pragma GCC visibility push(default)
extern "C" {
extern char** __libc_stack_end;
__attribute__((weak)) void __asan_init();
__attribute__((weak)) void __lsan_init();
__attribute__((weak)) void __msan_init();
__attribute__((weak)) void __tsan_init();
}
#pragma GCC visibility pop

namespace {

struct Addresses {
  char*** stack;
  void (*sanitizers[4])();
};
const volatile Addresses kFilledEarlier{&__libc_stack_end,
                                        {__asan_init, __lsan_init, __msan_init, __tsan_init}};

constexpr char kPreload[] = "LD_PRELOAD=";
constexpr char kTunables[] = "GLIBC_TUNABLES=";
constexpr char kMoreStorage[] = "glibc.rtld.optional_static_tls=8192";
constexpr char kOwnProgram[] = "/proc/self/exe";

template <typename A, typename B = long, typename C = long>
long call(long number, A a, B b = 0, C c = 0) {
  register long flags asm("r10") = MAP_PRIVATE | MAP_ANONYMOUS;
  register long file asm("r8") = -1;
  register long offset asm("r9") = 0;
  asm volatile("syscall"
               : "+a"(number)
               : "D"(a), "S"(b), "d"(c), "r"(flags), "r"(file), "r"(offset)
               : "rcx", "r11", "memory");
  return number;
}

/// What follows `start` in `text`, or null if it does not begin so.
const char* after(const char* text, const char* start) {
  for (; *start != '\0'; ++start) {
    if (*text++ != *start) return nullptr;
  }
  return text;
}

const char* value_in(char** environment, const char* start) {
  for (; *environment != nullptr; ++environment) {
    if (const char* value = after(*environment, start)) return value;
  }
  return "";
}

bool has(const char* text, const char* part) {
  while (*text != '\0' && after(text, part) == nullptr) ++text;
  return *text != '\0';
}

char* append(char* end, const char* text) {
  while (*text != '\0') *end++ = *text++;
  *end = '\0';
  return end;
}

void write_without_shim(char* end, const char* libraries) {
  for (end = append(end, kPreload); *libraries != '\0';) {
    char* entry = end;
    const char* name = end;
    for (char letter = 0; letter != ':' && letter != ' ' && *libraries != '\0';) {
      letter = *end++ = *libraries++;
      if (letter == '/') name = end;
    }
    if (after(name, "libfar.so") != nullptr) end = entry;
    *end = '\0';
  }
}

/// The name that it was started by gives the process its own, but may be a script's.
const char* path_to_run(const char* started_as, char* buffer) {
  struct stat named;
  struct stat running;
  const bool is_same = call(SYS_stat, started_as, &named) == 0 &&
                       call(SYS_stat, +kOwnProgram, &running) == 0 &&
                       named.st_dev == running.st_dev && named.st_ino == running.st_ino;
  return is_same || call(SYS_readlink, +kOwnProgram, buffer, long{PATH_MAX - 1}) <= 0 ? started_as
                                                                                      : buffer;
}

void run_again(char** arguments, char** environment, bool is_sanitized) {
  char** end = environment;
  std::size_t size = 2 * std::size_t{PATH_MAX};
  for (; *end != nullptr; ++end) {
    for (const char* letter = *end; *letter != '\0'; ++letter) ++size;
    size += sizeof *end;
  }
  const char* started_as = nullptr;
  for (const auto* entry = reinterpret_cast<Elf64_auxv_t*>(end + 1); entry->a_type != AT_NULL;
       ++entry) {
    const auto value = entry->a_un.a_val;
    if (entry->a_type == AT_EXECFN) started_as = reinterpret_cast<const char*>(value);
    // Where the loader was run by name, it has dropped its own arguments.
    if ((entry->a_type == AT_BASE && value == 0) || (entry->a_type == AT_SECURE && value != 0))
      return;
  }
  const long memory = call(SYS_mmap, 0L, size, long{PROT_READ | PROT_WRITE});
  if (memory < 0 || started_as == nullptr) return;
  auto** variables = reinterpret_cast<char**>(memory);
  auto* path = reinterpret_cast<char*>(variables + (end - environment) + 2);
  char* changed = path + PATH_MAX;
  if (is_sanitized) {
    write_without_shim(changed, value_in(environment, kPreload));
    constexpr char kNote[] = "far: a program that is built with a sanitizer runs in local memory\n";
    call(SYS_write, 2L, +kNote, sizeof kNote - 1);
  } else {
    char* last = append(append(changed, kTunables), value_in(environment, kTunables));
    append(append(last, last[-1] == '=' ? "" : ":"), kMoreStorage);
  }
  char** next = variables;
  for (; environment != end; ++environment) {
    if (after(*environment, is_sanitized ? +kPreload : +kTunables) == nullptr)
      *next++ = *environment;
  }
  *next = changed;
  call(SYS_execve, path_to_run(started_as, path), arguments, variables);
}

}  // namespace

extern "C" {

using Nothing = void();

__attribute__((used)) Nothing* far_choose_early() {
  // An executable that names this variable has a copy of it, which is not filled in yet.
  if (*kFilledEarlier.stack == nullptr) return nullptr;
  char** arguments = *kFilledEarlier.stack + 1;
  char** environment = arguments + reinterpret_cast<long>(arguments[-1]) + 1;
  // A library that is opened later is not named there, and must not make a program start again.
  if (!has(value_in(environment, kPreload), "libfar.so")) return nullptr;
  bool is_sanitized = false;
  for (const volatile auto& start : kFilledEarlier.sanitizers)
    is_sanitized = is_sanitized || start != nullptr;
  const bool lacks_storage = *value_in(environment, "LD_AUDIT=") != '\0' &&
                             !has(value_in(environment, kTunables), kMoreStorage);
  if (is_sanitized || lacks_storage) run_again(arguments, environment, is_sanitized);
  return nullptr;
}

// The loader would leave a function that only this library can name until last.
__attribute__((visibility("default"), ifunc("far_choose_early"))) void far_early();
__attribute__((used, retain,
               section(".data.rel.ro"))) void (*const far_early_address)() = far_early;
}
// NOLINTEND(bugprone-reserved-identifier,modernize-avoid-c-arrays)
