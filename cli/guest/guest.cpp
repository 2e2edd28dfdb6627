#include "cli/guest/guest.h"

#include <elf.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <future>
#include <map>

#include "base/error.h"
#include "base/units.h"
#include "cli/guest/borrowing.h"
#include "proto/shim_guest.h"

namespace far::cli {
namespace {

using Word = std::uint64_t;
using AuxiliaryVector = std::map<Word, Word>;

constexpr std::string_view kLoader = "/lib64/ld-linux-x86-64.so.2";
constexpr Word kStackSize = kib(512).count;
constexpr Word kNoFile = UINT64_MAX;

template <typename T>
T read_next(std::ifstream& file) {
  T value{};
  file.read(reinterpret_cast<char*>(&value), sizeof value);
  return value;
}

AuxiliaryVector auxiliary_vector_of(pid_t pid) {
  std::ifstream file(fmt::format("/proc/{}/auxv", pid), std::ios::binary);
  AuxiliaryVector vector;
  for (Elf64_auxv_t entry{}; (entry = read_next<Elf64_auxv_t>(file)).a_type != AT_NULL;) {
    vector[entry.a_type] = entry.a_un.a_val;
  }
  return vector;
}

Word find_call_instruction(const Tracer& tracer, Word vdso) {
  std::string code(2 * kPageSize, '\0');
  tracer.read(vdso, std::as_writable_bytes(std::span(code)));
  const std::size_t place = code.find("\x0f\x05");
  if (place == std::string::npos) throw Error("it has no vDSO");
  return vdso + place;
}

/// A thread that makes system calls on the tracer's behalf.
struct Caller {
  Word call(std::string_view action, long number, std::initializer_list<Word> words) const {
    const long result = tracer.call(thread, instruction, number, words);
    require(Status{result < 0 ? static_cast<int>(-result) : 0}, action);
    return static_cast<Word>(result);
  }

  Tracer& tracer;
  pid_t thread;
  Word instruction;
};

void map_segment(const Caller& caller, const Elf64_Phdr& segment, Word base, Word file) {
  const Word start = base + segment.p_vaddr;
  const Word lead = start % kPageSize;
  const PageRange filled = PageRange::covering(start, Bytes{lead + segment.p_filesz});
  const PageRange whole = PageRange::covering(start, Bytes{lead + segment.p_memsz});
  const Word protection = PROT_READ | ((segment.p_flags & PF_W) != 0 ? PROT_WRITE : 0) |
                          ((segment.p_flags & PF_X) != 0 ? PROT_EXEC : 0);
  caller.call("map the loader", SYS_mmap,
              {filled.first.address(), filled.length(), protection, MAP_PRIVATE | MAP_FIXED, file,
               segment.p_offset - lead});
  if (segment.p_memsz == segment.p_filesz) return;
  const Word end = start + segment.p_filesz;
  caller.tracer.write(end, std::vector<std::byte>(filled.end.address() - end));
  caller.call("map the loader", SYS_mprotect, {whole.first.address(), whole.length(), protection});
}

/// As exec would, and says so in `vector`. `scratch` has room for a path.
void map_loader(const Caller& caller, Word scratch, AuxiliaryVector& vector) {
  caller.tracer.write(scratch, std::as_bytes(std::span(kLoader.data(), kLoader.size() + 1)));
  const Word file =
      caller.call(fmt::format("open {}", kLoader), SYS_open, {scratch, O_RDONLY | O_NONBLOCK});
  // Through its descriptor, since it may have another root.
  const std::string path = fmt::format("/proc/{}/fd/{}", caller.thread, file);
  std::ifstream image;
  if (std::error_code ignored; std::filesystem::is_regular_file(path, ignored))
    image.open(path, std::ios::binary);
  const auto header = read_next<Elf64_Ehdr>(image);
  image.seekg(static_cast<std::streamoff>(header.e_phoff));
  std::vector<Elf64_Phdr> segments;
  for (std::size_t index = 0; index < header.e_phnum; ++index) {
    const auto segment = read_next<Elf64_Phdr>(image);
    if (segment.p_type == PT_LOAD && segment.p_filesz <= segment.p_memsz)
      segments.push_back(segment);
  }
  if (segments.empty()) throw Error("its {} is no loader", kLoader);
  const Word base = caller.call("map the loader", SYS_mmap,
                                {0, segments.back().p_vaddr + segments.back().p_memsz, PROT_NONE,
                                 MAP_PRIVATE | MAP_ANONYMOUS, kNoFile});
  for (const Elf64_Phdr& segment : segments) map_segment(caller, segment, base, file);
  caller.call("close the loader", SYS_close, {file});
  vector[AT_BASE] = 0;
  vector[AT_PHDR] = base + header.e_phoff;
  vector[AT_PHNUM] = header.e_phnum;
  vector[AT_ENTRY] = base + header.e_entry;
}

/// As exec would, below `top`. Returns the stack pointer.
Word fill_stack(const Tracer& tracer, Word top, const std::vector<std::string>& arguments,
                const std::vector<std::string>& environment, const AuxiliaryVector& vector) {
  const Word lowest = top - kStackSize / 2;
  std::vector<Word> words{arguments.size()};
  for (const auto* texts : {&arguments, &environment}) {
    for (const std::string& text : *texts) {
      top -= text.size() + 1;
      if (top < lowest) throw Error("its FAR_ variables are too long");
      tracer.write(top, std::as_bytes(std::span(text.c_str(), text.size() + 1)));
      words.push_back(top);
    }
    words.push_back(0);
  }
  for (const auto& [type, value] : vector) words.insert(words.end(), {type, value});
  words.insert(words.end(), {AT_NULL, 0});
  top = (top - words.size() * sizeof(Word)) / 16 * 16;
  if (top < lowest) throw Error("it has too many FAR_ variables");
  tracer.write(top, std::as_bytes(std::span(words)));
  return top;
}

/// Runs it until it takes its name, by which time the shim is in charge.
void follow_loader(Tracer& tracer, pid_t thread, const std::string& library) {
  constexpr std::array kFatal{SYS_exit_group, SYS_exit, SYS_execve, SYS_kill, SYS_tgkill};
  while (tracer.step(thread) == Tracer::Stop::call) {
    const user_regs_struct registers = Tracer::registers_of(thread);
    if (registers.orig_rax == SYS_prctl && registers.rdi == PR_SET_NAME) return;
    if (std::ranges::count(kFatal, static_cast<long>(registers.orig_rax)) > 0) break;
  }
  throw Error("it cannot load {}", library);
}

/// Whether it stands before a call or after one, the next that it makes ends it.
void end_thread(const Caller& caller) {
  user_regs_struct registers = Tracer::registers_of(caller.thread);
  registers.rip = caller.instruction;
  registers.rax = registers.orig_rax = SYS_exit;
  Tracer::set_registers(caller.thread, registers);
  Tracer::set_signal_mask(caller.thread, ~0ULL);
  Tracer::detach(caller.thread);
}

void load_shim(const Caller& caller, Word stack, const Guest& guest, Word thread_id_word,
               AuxiliaryVector vector) {
  // A fault that is blocked would take the program's handler away.
  Tracer::set_signal_mask(caller.thread,
                          ~(1ULL << (SIGSEGV - 1) | 1ULL << (SIGBUS - 1) | 1ULL << (SIGILL - 1)));
  caller.call("close descriptors", SYS_close_range, {0, UINT32_MAX});
  map_loader(caller, stack, vector);
  std::vector<std::string> environment = guest.environment;
  environment.push_back(fmt::format("{}={}", shim::kGuestVariable, thread_id_word));
  // Binding later would read the loader's notes, which may have gone far by then.
  environment.emplace_back("LD_BIND_NOW=1");
  user_regs_struct registers = Tracer::registers_of(caller.thread);
  registers.rsp =
      fill_stack(caller.tracer, stack + kStackSize,
                 {std::string(kLoader), "--argv0", guest.name, guest.library}, environment, vector);
  registers.rip = vector[AT_ENTRY];
  registers.eflags = registers.rdx = 0;
  Tracer::set_registers(caller.thread, registers);
  follow_loader(caller.tracer, caller.thread, guest.library);
}

bool add_by_tracing(pid_t pid, const Guest& guest) {
  Tracer tracer(pid);
  if (!tracer.interrupt()) return false;
  const Borrowing borrowing(tracer, pid);
  if (!guest.is_still_wanted()) return false;
  AuxiliaryVector vector = auxiliary_vector_of(pid);
  if (vector[AT_SECURE] != 0) throw Error("it gained privilege as it started");
  const Caller first{tracer, pid, find_call_instruction(tracer, vector[AT_SYSINFO_EHDR])};
  const Word stack = first.call(
      "map a stack", SYS_mmap,
      {0, kStackSize, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, kNoFile});
  first.call("find its thread's id", SYS_prctl, {PR_GET_TID_ADDRESS, stack});
  const Word thread_id_word = tracer.read<Word>(stack);
  first.call(
      "start a thread", SYS_clone,
      {CLONE_VM | CLONE_FS | CLONE_SIGHAND | CLONE_THREAD | CLONE_SYSVSEM, stack + kStackSize});
  const Caller second{tracer, tracer.await_birth(), first.instruction};
  try {
    load_shim(second, stack, guest, thread_id_word, vector);
  } catch (...) {
    end_thread(second);
    throw;
  }
  Tracer::detach(second.thread);
  return true;
}

}  // namespace

bool add_guest(pid_t pid, const Guest& guest) {
  // On a thread of its own, whose end lets go of whatever it still traces. Not a process, since
  // Yama lets only an ancestor trace.
  return std::async(std::launch::async, add_by_tracing, pid, std::cref(guest)).get();
}

}  // namespace far::cli
