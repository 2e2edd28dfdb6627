// Touches memory as its arguments say, and checks every word that it reads. Each argument is a step
// such as "new:64M" or "scan", which acts on the newest block; kSteps lists them.

#include <fmt/core.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <deque>
#include <fstream>
#include <functional>
#include <iostream>
#include <map>
#include <random>
#include <sstream>
#include <thread>
#include <utility>
#include <vector>

#include "base/size.h"

extern "C" void* allocate_in_plugin(std::size_t size);

extern "C" [[gnu::noinline]] void* load_edges(std::size_t size) {
  void* block = std::malloc(size);
  asm volatile("" : : "r"(block) : "memory");
  return block;
}

namespace {

using far::kPageSize;
using Numbers = std::vector<std::uint64_t>;

constexpr std::size_t kWordsInPage = kPageSize / sizeof(std::uint64_t);
constexpr int kWrongByteStatus = 3;

class Block {
 public:
  Block(void* memory, std::size_t size) : memory_(memory), pages_(size / kPageSize - 1) {
    if (memory == nullptr) throw std::bad_alloc();
  }

  std::size_t pages() const { return pages_; }
  void free() const { std::free(memory_); }
  /// Every page must then be written before it is checked. Version 0 is all zeros.
  void start_version(std::uint64_t version) { version_ = version; }
  std::uint64_t version() const { return version_; }

  void write(std::size_t page) const {
    for (std::size_t at = page * kWordsInPage; at < (page + 1) * kWordsInPage; ++at) {
      words()[at] = expected(at);
    }
  }

  void check(std::size_t page) const {
    for (std::size_t at = page * kWordsInPage; at < (page + 1) * kWordsInPage; ++at) {
      if (words()[at] == expected(at)) continue;
      fmt::print(stderr, "page {} holds {:x}, not {:x}\n", page, +words()[at], expected(at));
      std::_Exit(kWrongByteStatus);
    }
  }

 private:
  volatile std::uint64_t* words() const {
    const auto address = reinterpret_cast<std::uintptr_t>(memory_);
    return reinterpret_cast<std::uint64_t*>((address + kPageSize - 1) / kPageSize * kPageSize);
  }
  std::uint64_t expected(std::size_t word) const {
    return (word + 1) * version_ * 0x9e3779b97f4a7c15;
  }

  void* memory_;
  std::size_t pages_;
  std::uint64_t version_ = 0;
};

std::vector<Block> blocks;

void write_all(std::uint64_t version, std::size_t threads) {
  Block& block = blocks.back();
  block.start_version(version);
  std::vector<std::jthread> writers;
  for (std::size_t part = 0; part < threads; ++part) {
    writers.emplace_back([&block, part, threads] {
      const std::size_t end = block.pages() * (part + 1) / threads;
      for (std::size_t page = block.pages() * part / threads; page < end; ++page) block.write(page);
    });
  }
}

void read_every(std::size_t stride) {
  const Block& block = blocks.back();
  for (std::size_t page = 0; page < block.pages(); page += stride) block.check(page);
}

/// Each thread reads its own part of the block, as so many arrays side by side.
void read_in_parts(std::size_t threads, std::size_t arrays) {
  const Block& block = blocks.back();
  const std::size_t length = block.pages() / (threads * arrays);
  std::vector<std::jthread> readers;
  for (std::size_t thread = 0; thread < threads; ++thread) {
    readers.emplace_back([&block, length, arrays, thread] {
      for (std::size_t read = 0; read < length * arrays; ++read) {
        block.check((thread * arrays + read % arrays) * length + read / arrays);
      }
    });
  }
}

/// Prints how many of these reads true LRU would miss with room for `local`. Every `drift` reads,
/// the coldest page becomes the hottest. A later call goes on from this one.
void read_by_zipf(std::size_t count, std::size_t drift, std::size_t local) {
  constexpr std::uint64_t kScatter = 2654435761;
  static std::mt19937_64 random(2);
  static std::size_t shift = 0;
  // The model is on the heap too, so it is small: for each page, when it was last read.
  static std::vector<std::uint32_t> last_read(blocks.back().pages());
  static std::deque<std::uint32_t> reads;
  static std::uint32_t now = 0;
  static std::size_t held = 0;
  const std::size_t pages = last_read.size();
  std::size_t missed = 0;
  for (std::size_t read = 1; read <= count; ++read) {
    const auto rank =
        static_cast<std::size_t>(std::pow(pages, std::generate_canonical<double, 53>(random)));
    const std::size_t page = (rank + shift) * kScatter % pages;
    blocks.back().check(page);
    if (drift != 0 && read % drift == 0) shift = (shift + pages - 1) % pages;
    if (std::exchange(last_read[page], ++now) == 0) ++missed, ++held;
    reads.push_back(page);
    for (; held > local / kPageSize; reads.pop_front()) {
      if (last_read[reads.front()] == now + 1 - reads.size()) last_read[reads.front()] = 0, --held;
    }
  }
  std::cout << missed << '\n' << std::flush;
}

void read_at_random(std::size_t count) {
  std::mt19937_64 random(1);
  while (count-- > 0) blocks.back().check(random() % blocks.back().pages());
}

/// Reads the same few pages again and again, pausing so that the daemon keeps up.
void cycle(std::size_t count, std::size_t stride, std::size_t rounds) {
  while (rounds-- > 0) {
    for (std::size_t step = 0; step < count; ++step) blocks.back().check(step * stride);
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
}

/// Between readings of the first `hot` pages, reads the next `cold` of the rest.
void mix(std::size_t hot, std::size_t cold, std::size_t rounds) {
  const Block& block = blocks.back();
  for (std::size_t next = 0; rounds-- > 0;) {
    for (std::size_t page = 0; page < hot; ++page) block.check(page);
    for (std::size_t step = 0; step < cold; ++step)
      block.check(hot + next++ % (block.pages() - hot));
  }
}

/// Children stay idle for as long as this is open.
std::array<int, 2> leash{};

pid_t raw_fork() {
  pid_t child = SYS_fork;
  asm volatile("syscall" : "+a"(child) : : "rcx", "r11", "memory");
  return child;
}

/// One that reads before it waits gets tables of its own.
void fork_children(std::size_t count, pid_t (*fork)(), std::size_t first_reads = 0) {
  std::array<int, 2> ready{};
  if (::pipe(leash.data()) != 0 || ::pipe(ready.data()) != 0) std::abort();
  while (count-- > 0) {
    const pid_t child = fork();
    if (child < 0) std::abort();
    if (char sign = 0; child > 0) {
      if (first_reads > 0 && ::read(ready[0], &sign, 1) != 1) std::abort();
      continue;
    }
    ::close(leash[1]);
    if (first_reads > 0) {
      read_at_random(first_reads);
      if (::write(ready[1], "", 1) != 1) std::abort();
    }
    if (char none = 0; ::read(leash[0], &none, 1) != 0) std::abort();
    read_at_random(20);
    std::_Exit(0);
  }
}

/// Lets each child check some pages, and prints how it ended.
void reap_children() {
  ::close(leash[1]);
  for (int status = 0; ::wait(&status) > 0;) std::cout << "child " << status << '\n' << std::flush;
}

void print_peak() {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != "VmHWM:") {
  }
  std::uint64_t peak_kib = 0;
  status >> peak_kib;
  std::cout << far::kib(peak_kib).count << '\n' << std::flush;
}

void pause_for_line() {
  std::cout << "paused " << ::getpid() << '\n' << std::flush;
  std::string ignored;
  std::getline(std::cin, ignored);
}

const std::map<std::string, std::function<void(const Numbers&)>> kSteps{
    {"new", [](auto& n) { blocks.emplace_back(std::malloc(n.at(0)), n.at(0)); }},
    {"new-in-function", [](auto& n) { blocks.emplace_back(load_edges(n.at(0)), n.at(0)); }},
    {"new-in-module", [](auto& n) { blocks.emplace_back(allocate_in_plugin(n.at(0)), n.at(0)); }},
    {"free", [](auto&) { blocks.back().free(), blocks.pop_back(); }},
    {"fill", [](auto& n) { write_all(blocks.back().version() + 1, n.empty() ? 1 : n[0]); }},
    {"zero", [](auto&) { write_all(0, 1); }},
    {"scan", [](auto& n) { read_every(n.empty() ? 1 : n[0]); }},
    {"parts", [](auto& n) { read_in_parts(n.at(0), n.at(1)); }},
    {"zipf", [](auto& n) { read_by_zipf(n.at(0), n.at(1), n.at(2)); }},
    {"back", [](auto&) { std::ranges::rotate(blocks, blocks.end() - 1); }},
    {"random", [](auto& n) { read_at_random(n.at(0)); }},
    {"cycle", [](auto& n) { cycle(n.at(0), n.at(1), n.at(2)); }},
    {"mix", [](auto& n) { mix(n.at(0), n.at(1), n.at(2)); }},
    {"children", [](auto& n) { fork_children(n.at(0), ::fork); }},
    {"busy-children", [](auto& n) { fork_children(n.at(0), ::fork, 200); }},
    {"raw-children", [](auto& n) { fork_children(n.at(0), raw_fork); }},
    {"reap", [](auto&) { reap_children(); }},
    {"peak", [](auto&) { print_peak(); }},
    {"pause", [](auto&) { pause_for_line(); }},
    {"abort", [](auto&) { std::abort(); }},
    {"exec", [](auto&) { ::execlp("cat", "cat", nullptr); }},
};

void take_step(const std::string& step) {
  std::istringstream parts(step);
  std::string name;
  std::getline(parts, name, ':');
  Numbers numbers;
  for (std::string part; std::getline(parts, part, ':');) {
    const auto size = far::parse_size(part);
    if (!size) throw std::invalid_argument(step);
    numbers.push_back(size->count);
  }
  kSteps.at(name)(numbers);
}

}  // namespace

int main(int argc, char** argv) {
  for (int index = 1; index < argc; ++index) take_step(argv[index]);
}
