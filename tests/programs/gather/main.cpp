// Fills a table of 32 MiB, says "ready", and takes the steps that its input names. Most read the
// table at 1000 random places, and answer with how often a thread slept. It checks what it reads.

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <functional>
#include <iostream>
#include <map>
#include <string>
#include <thread>
#include <vector>

namespace {

using Word = std::uint64_t;

constexpr unsigned kIndexBits = 22;
constexpr Word kWords = Word{1} << kIndexBits;
constexpr Word kLookups = 1000;
constexpr Word kOdd = 0x9e3779b97f4a7c15;
constexpr Word kOtherOdd = 0xd1342543de82ef95;
constexpr std::size_t kPage = 4096;
constexpr std::size_t kMib = 1U << 20U;

Word* table = nullptr;
std::atomic<Word> seeds = 1;
std::atomic<long> signals_caught = 0;
thread_local volatile Word own_state = 0;

void expect(bool is_true, const char* what) {
  if (is_true) return;
  std::cerr << "gather: failed to " << what << '\n';
  ::_exit(3);
}

Word new_seed() { return seeds++ * 0xbf58476d1ce4e5b9; }
Word next(Word state, Word factor = kOdd) { return state * factor + 1; }
Word index_of(Word state) { return state >> (64 - kIndexBits); }
Word value_at(Word index) { return index * kOdd; }

long sleeps() {
  rusage usage{};
  ::getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_nvcsw;
}

void* map(std::size_t size, int protection, int flags, int file = -1) {
  void* start = ::mmap(nullptr, size, protection, flags, file, 0);
  expect(start != MAP_FAILED, "map memory");
  return start;
}

/// Runs one of the loops below, and returns how often it slept.
long check_sum(Word (*loop)(const Word*, Word), Word factor = kOdd) {
  Word state = new_seed();
  const long before = sleeps();
  Word sum = loop(table, state);
  const long slept = sleeps() - before;
  for (Word done = 0; done < kLookups; ++done) {
    state = next(state, factor);
    sum -= value_at(index_of(state));
  }
  expect(sum == 0, "read the right words");
  return slept;
}

[[gnu::noipa]] Word plain_loop(const Word* words, Word state) {
  Word sum = 0;
  for (Word done = 0; done < kLookups; ++done) {
    state = next(state);
    sum += words[index_of(state)];
  }
  return sum;
}

[[gnu::noipa]] Word thread_local_loop(const Word* words, Word state) {
  own_state = state;
  Word sum = 0;
  for (Word done = 0; done < kLookups; ++done) {
    own_state = next(own_state);
    sum += words[index_of(own_state)];
  }
  return sum;
}

long read_plainly() { return check_sum(plain_loop); }

/// Writes plain_loop with this factor, always at the same address.
long read_with_generated_code(Word factor) {
  static void* const place =
      map(kPage, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS);
  static_assert(kLookups == 0x3e8 && kIndexBits == 64 - 42);
  std::array<std::uint8_t, 40> code{0x49, 0xb8, 0,    0,    0, 0, 0, 0, 0, 0,  // mov r8, factor
                                    0x31, 0xc0,                                // xor eax, eax
                                    0xb9, 0xe8, 0x03, 0,    0,                 // mov ecx, kLookups
                                    0x49, 0x0f, 0xaf, 0xf0,  // again: imul rsi, r8
                                    0x48, 0xff, 0xc6,        // inc rsi
                                    0x48, 0x89, 0xf2,        // mov rdx, rsi
                                    0x48, 0xc1, 0xea, 42,    // shr rdx, 42
                                    0x48, 0x03, 0x04, 0xd7,  // add rax, [rdi + rdx * 8]
                                    0xff, 0xc9,              // dec ecx
                                    0x75, 0xea,              // jnz again
                                    0xc3};                   // ret
  std::memcpy(&code[2], &factor, sizeof factor);
  std::memcpy(place, code.data(), code.size());
  return check_sum(reinterpret_cast<Word (*)(const Word*, Word)>(place), factor);
}

/// Answers for the thread that slept most.
long read_in_threads() {
  std::array<long, 3> slept{};
  {
    std::vector<std::jthread> threads;
    threads.reserve(slept.size());
    for (long& own : slept) threads.emplace_back([&own] { own = read_plainly(); });
  }
  return std::ranges::max(slept);
}

/// The child takes the further steps.
long fork_and_wait() {
  if (::fork() == 0) return 0;
  int status = 1;
  ::wait(&status);
  ::_exit(status == 0 ? 0 : 3);
}

/// Starts more children than a user may have interpreters. They read until they are killed.
long start_crowd() {
  for (int child = 0; child < 36; ++child) {
    ++seeds;
    if (::fork() != 0) continue;
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (;;) read_plainly();
  }
  return 0;
}

[[gnu::noipa]] void add_at_random(Word state, Word amount) {
  for (Word done = 0; done < kLookups; ++done) {
    state = next(state);
    Word* const group = table + (index_of(state) & ~Word{3});
    for (Word each = 0; each < 4; ++each) group[each] += amount * (state + each);
  }
}

/// The seeds of the updates that have not been undone. It is static, and so stays local.
std::array<Word, 4096> updates;
std::size_t update_count = 0;

long update() {
  const Word seed = updates.at(update_count++) = new_seed();
  const long before = sleeps();
  add_at_random(seed, 1);
  return sleeps() - before;
}

/// A store that was lost, or made twice, would leave a difference.
long undo_and_verify() {
  while (update_count > 0) add_at_random(updates[--update_count], ~Word{0});
  for (Word at = 0; at < kWords; ++at) expect(table[at] == value_at(at), "keep every word");
  return 0;
}

/// Parts of a file, of far memory and of memory that stays local, which only "touch" reads.
const std::array<std::uint8_t*, 3>& untouched() {
  const auto middle = [](int flags, int file = -1) {
    // Out of reach of a neighbour's huge page.
    void* start = map(5 * kMib, PROT_READ | PROT_WRITE, MAP_PRIVATE | flags, file);
    return static_cast<std::uint8_t*>(start) + 2 * kMib;
  };
  const auto empty_file = [] {
    const int file = ::fileno(std::tmpfile());
    expect(::ftruncate(file, 5 * kMib) == 0, "size a file");
    return file;
  };
  static const std::array parts{middle(0, empty_file()), middle(MAP_ANONYMOUS),
                                middle(MAP_ANONYMOUS | MAP_GROWSDOWN)};
  return parts;
}

constexpr Word kShortLoop = 100;
using Offsets = std::array<const volatile std::uint8_t*, 2 * kShortLoop>;

/// Only a far word says that the loop ends halfway, and that the inner read never happens.
[[gnu::noipa]] void tempting_loop(const Offsets& offsets, Word state, Word last) {
  for (Word done = 0; done < offsets.size(); ++done) {
    state = next(state + *offsets[done]);
    const Word word = table[index_of(state)];
    if (word == last && done >= kShortLoop - 1) return;
    if (word != value_at(index_of(state))) [[likely]] {
      state += *offsets[kShortLoop + done % kShortLoop];
    }
  }
}

long tempt() {
  static const volatile std::uint8_t zero = 0;
  Offsets offsets;
  for (Word at = 0; at < kShortLoop; ++at) {
    offsets[at] = &zero;
    offsets[kShortLoop + at] = untouched()[at % untouched().size()] + at * kPage;
  }
  const long before = sleeps();
  for (Word round = 0; round < kLookups / kShortLoop; ++round) {
    const Word seed = new_seed();
    Word state = seed;
    for (Word done = 0; done < kShortLoop; ++done) state = next(state);
    tempting_loop(offsets, seed, value_at(index_of(state)));
  }
  return sleeps() - before;
}

long count_touched_parts() {
  return std::ranges::count_if(untouched(), [](std::uint8_t* part) {
    std::array<std::uint8_t, kMib / kPage> pages{};
    expect(::mincore(part, kMib, pages.data()) == 0, "call mincore");
    return std::ranges::any_of(pages, [](std::uint8_t page) { return page % 2 == 1; });
  });
}

long touch() {
  long sum = 0;
  for (const volatile std::uint8_t* part : untouched()) sum += *part;
  return sum;
}

long catch_signals() {
  for (int number = 1; number < NSIG; ++number) {
    if (number != SIGSEGV && number != SIGBUS) std::signal(number, [](int) { ++signals_caught; });
  }
  return signals_caught;
}

/// Answers whether it is still dumpable.
long change_user() {
  expect(::setuid(60001) == 0, "change its user");
  return ::prctl(PR_GET_DUMPABLE) == 1 ? 1 : 0;
}

}  // namespace

int main() {
  const std::map<std::string, std::function<long()>> steps{
      {"read", read_plainly},
      {"thread-local", [] { return check_sum(thread_local_loop); }},
      {"generated", [] { return read_with_generated_code(kOdd); }},
      {"regenerated", [] { return read_with_generated_code(kOtherOdd); }},
      {"threads", read_in_threads},
      {"update", update},
      {"verify", undo_and_verify},
      {"tempt", tempt},
      {"touched", count_touched_parts},
      {"touch", touch},
      {"fork", fork_and_wait},
      {"crowd", start_crowd},
      {"signals", catch_signals},
      {"setuid", change_user},
      {"pid", ::getpid},
  };
  std::vector<Word> words(kWords);
  table = words.data();
  for (Word at = 0; at < kWords; ++at) table[at] = value_at(at);
  std::cout << std::unitbuf << "ready\n";
  for (std::string step; std::cin >> step;) std::cout << steps.at(step)() << '\n';
}
