#include <dlfcn.h>
#include <malloc.h>
#include <pthread.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <new>
#include <set>
#include <utility>
#include <vector>

#include "tests/programs/compat/cases.h"

namespace far::compat {
namespace {

constexpr const char* kGroup = "allocator";
constexpr std::size_t kSize = 2 * kMiB;
/// Volatile, so that the compiler cannot reject or fold the calls that use it.
const volatile std::size_t kImpossible = SIZE_MAX - 100;

Memory block_at(void* start, std::size_t size, std::size_t alignment = 1) {
  EXPECT(start != nullptr && reinterpret_cast<std::uintptr_t>(start) % alignment == 0);
  return {static_cast<std::byte*>(start), size};
}

Memory page_around(Memory block) {
  return {block.data() - reinterpret_cast<std::uintptr_t>(block.data()) % kPage, kPage};
}

/// Gives each block its own bytes, pushes out those of a page or more, and checks them all.
void check_blocks_page(const std::vector<Memory>& blocks, Where where = Where::current()) {
  for (std::size_t index = 0; index < blocks.size(); ++index) fill(blocks[index], {index + 1});
  for (const Memory block : blocks) {
    if (!whole_pages(block).empty()) evict(block, where);
  }
  for (std::size_t index = 0; index < blocks.size(); ++index) {
    check(blocks[index], {index + 1}, where);
  }
}

CASE(malloc_of_every_size_is_aligned_usable_and_far) {
  std::vector<Memory> blocks;
  for (std::size_t size = 1; size < kLarge / 4; size += size / 3 + 1) {
    void* start = std::malloc(size);
    EXPECT(malloc_usable_size(start) >= size);
    blocks.push_back(block_at(start, malloc_usable_size(start), size < 16 ? 8 : 16));
  }
  check_blocks_page(blocks);
  check_budget();
  for (const Memory block : blocks) std::free(block.data());
}

CASE(small_objects_leave_too) {
  struct Node {
    Node* next;
    std::array<std::byte, 56> bytes;
  };
  constexpr std::size_t kCount = kLarge / sizeof(Node);
  Node* head = nullptr;
  Memory middle;
  for (std::size_t index = 1; index <= kCount; ++index) {
    head = new Node{head};
    fill(head->bytes, {index});
    if (index == kCount / 2) middle = page_around(head->bytes);
  }
  evict(middle);
  check_budget();
  for (std::size_t index = kCount; index > 0; --index) {
    check(head->bytes, {index});
    delete std::exchange(head, head->next);
  }
}

CASE(zero_sizes_and_null_pointers_act_as_in_glibc) {
  const Memory region = remote_region(kSize, kFirst);
  std::array empty{std::malloc(0), std::malloc(0), std::calloc(0, 8), std::realloc(nullptr, 0)};
  std::ranges::sort(empty);
  EXPECT(empty.front() != nullptr && std::ranges::adjacent_find(empty) == empty.end());
  for (void* block : empty) std::free(block);
  std::free(nullptr);
  EXPECT(malloc_usable_size(nullptr) == 0);
  EXPECT(std::realloc(std::malloc(8), 0) == nullptr);
  check(region, kFirst);
}

CASE(calloc_clears_memory_that_was_remote_when_freed) {
  for (const std::size_t size : {std::size_t{200}, 5 * kPage, kMiB, 9 * kMiB}) {
    std::vector<Memory> blocks(std::max<std::size_t>(kSize / size, 1));
    for (Memory& block : blocks) block = block_at(std::malloc(size), size);
    for (const Memory block : blocks) fill(block, kFirst);
    evict(page_around(blocks[blocks.size() / 2].subspan(size / 2)));
    for (const Memory block : blocks) std::free(block.data());
    for (Memory& block : blocks) block = block_at(std::calloc(size, 1), size);
    for (const Memory block : blocks) check(block, kZeros);
    for (const Memory block : blocks) std::free(block.data());
  }
}

CASE(realloc_carries_remote_bytes) {
  Memory block;
  for (const std::size_t size : {100UL, 3 * kPage, kMiB + 1, kLarge, 3 * kMiB, 5000UL, 9UL}) {
    const std::size_t kept = std::min(size, block.size());
    block = block_at(
        size % 2 == 0 ? std::realloc(block.data(), size) : reallocarray(block.data(), size, 1),
        size);
    check(block.first(kept), kFirst);
    fill(block.subspan(kept), kFirst.from(kept));
    if (size >= 2 * kPage) push_out(block);
  }
  check_budget();
  std::free(block.data());
}

CASE(aligned_allocations_are_aligned_and_far) {
  constexpr std::size_t kOdd = 3 * kPage + 24;
  std::vector<Memory> blocks{block_at(valloc(kOdd), kOdd, kPage),
                             block_at(pvalloc(kOdd), 4 * kPage, kPage)};
  for (std::size_t alignment = sizeof(void*); alignment <= 4 * kMiB; alignment *= 2) {
    void* start = nullptr;
    EXPECT(posix_memalign(&start, alignment, kOdd) == 0);
    blocks.push_back(block_at(start, kOdd, alignment));
    blocks.push_back(block_at(memalign(alignment, 1), 1, alignment));
    blocks.push_back(block_at(std::aligned_alloc(alignment, alignment), alignment, alignment));
  }
  check_blocks_page(blocks);
  for (const Memory block : blocks) std::free(block.data());
}

// Driven, because Debian's glibc has neither function.
DRIVEN_CASE(sized_frees_give_blocks_back) {
  const auto free_with_size =
      reinterpret_cast<void (*)(void*, std::size_t)>(dlsym(RTLD_DEFAULT, "free_sized"));
  const auto free_with_alignment = reinterpret_cast<void (*)(void*, std::size_t, std::size_t)>(
      dlsym(RTLD_DEFAULT, "free_aligned_sized"));
  EXPECT(free_with_size != nullptr && free_with_alignment != nullptr);
  const Memory region = remote_region(kSize, kFirst);
  free_with_size(nullptr, 0);
  free_with_alignment(nullptr, 8, 0);
  constexpr std::size_t kRounds = 2000;
  for (const std::size_t size : {std::size_t{8}, 2 * kPage}) {
    std::set<void*> plain;
    std::set<void*> aligned;
    for (std::size_t round = 0; round < kRounds; ++round) {
      free_with_size(*plain.insert(std::malloc(size)).first, size);
      free_with_alignment(*aligned.insert(std::aligned_alloc(8, size)).first, 8, size);
    }
    EXPECT(plain.size() < kRounds / 2 && aligned.size() < kRounds / 2);
  }
  free_with_size(std::malloc(kLarge), kLarge);
  check(region, kFirst);
}

CASE(odd_alignments_act_as_in_glibc) {
  const Memory region = remote_region(kSize, kFirst);
  void* start = region.data();
  for (const std::size_t alignment : {0, 4, 24}) {
    EXPECT(posix_memalign(&start, alignment, 8) == EINVAL && start == region.data());
  }
  const volatile std::size_t rounded_up_to_64 = 48;
  std::free(block_at(memalign(rounded_up_to_64, 8), 8, 64).data());
  std::free(block_at(std::aligned_alloc(64, 7), 7, 64).data());
  check(region, kFirst);
}

CASE(impossible_sizes_fail_and_lose_nothing) {
  const Memory block = block_at(std::malloc(kSize), kSize);
  fill(block, kFirst);
  push_out(block);
  const auto refused = [](const void* result) {
    return result == nullptr && std::exchange(errno, 0) == ENOMEM;
  };
  void* volatile start = block.data();
  errno = 0;
  EXPECT(refused(std::malloc(kImpossible)));
  EXPECT(refused(std::malloc(kImpossible / 1024)));
  EXPECT(refused(std::calloc(kImpossible / 2 + 52, 2)));
  EXPECT(refused(std::realloc(start, kImpossible)));
  EXPECT(refused(reallocarray(start, kImpossible / 2 + 52, 2)));
  EXPECT(refused(std::aligned_alloc(kPage, kImpossible)));
  EXPECT(refused(memalign(kPage, kImpossible)));
  EXPECT(refused(valloc(kImpossible)));
  EXPECT(refused(pvalloc(kImpossible)));
  void* aligned = nullptr;
  EXPECT(posix_memalign(&aligned, kPage, kImpossible) == ENOMEM);
  check(block, kFirst);
}

CASE(tuning_and_trimming_lose_nothing) {
  std::vector<std::byte> block(kSize);
  fill(block, kFirst);
  push_out(block);
  mallopt(M_MMAP_THRESHOLD, 64 * 1024);
  mallinfo2();
  malloc_trim(0);
  check(block, kFirst);
}

CASE(libc_and_the_program_share_one_heap) {
  const Memory text = map_far(kSize);
  std::memset(text.data(), 'x', kSize - 1);
  push_out(text);
  char* copy = strdup(reinterpret_cast<char*>(text.data()));
  FILE* stream = fmemopen(copy, kSize - 1, "r");
  std::size_t capacity = 8;
  char* line = static_cast<char*>(std::malloc(capacity));
  EXPECT(getline(&line, &capacity, stream) == kSize - 1 && std::fclose(stream) == 0);
  evict(block_at(copy, kSize));
  evict(block_at(line, kSize));
  EXPECT(std::strspn(line, "x") == kSize - 1 && std::strcmp(line, copy) == 0);
  std::free(line);
  std::free(copy);
}

CASE(every_form_of_new_and_delete_works) {
  constexpr std::size_t kEach = 5 * kPage;
  constexpr std::size_t kWide = 2 * kPage;
  constexpr std::align_val_t kAlignment{kWide};
  const std::vector blocks{
      block_at(operator new(kEach), kEach, 16),
      block_at(operator new[](kEach), kEach, 16),
      block_at(operator new(kEach, std::nothrow), kEach, 16),
      block_at(operator new[](kEach, std::nothrow), kEach, 16),
      block_at(operator new(kEach, kAlignment), kEach, kWide),
      block_at(operator new[](kEach, kAlignment), kEach, kWide),
      block_at(operator new(kEach, kAlignment, std::nothrow), kEach, kWide),
      block_at(operator new[](kEach, kAlignment, std::nothrow), kEach, kWide),
  };
  check_blocks_page(blocks);
  operator delete(blocks[0].data(), kEach);
  operator delete[](blocks[1].data(), kEach);
  operator delete(blocks[2].data());
  operator delete[](blocks[3].data(), std::nothrow);
  operator delete(blocks[4].data(), kEach, kAlignment);
  operator delete[](blocks[5].data(), kEach, kAlignment);
  operator delete(blocks[6].data(), kAlignment);
  operator delete[](blocks[7].data(), kAlignment, std::nothrow);
}

template <typename... Arguments>
bool new_throws(Arguments... arguments) {
  try {
    operator delete(operator new(kImpossible / 1024, arguments...));
  } catch (const std::bad_alloc&) {
    return true;
  }
  return false;
}

CASE(failed_new_calls_the_handler_and_then_throws) {
  const Memory region = remote_region(kSize, kFirst);
  static int handled = 0;
  std::set_new_handler([] {
    if (++handled == 3) std::set_new_handler(nullptr);
  });
  EXPECT(new_throws() && handled == 3);
  EXPECT(new_throws(std::align_val_t{kPage}));
  EXPECT(operator new(kImpossible / 1024, std::nothrow) == nullptr);
  check(region, kFirst);
}

CASE(threads_free_each_others_blocks) {
  constexpr std::size_t kThreads = 16;
  std::array<std::vector<Memory>, kThreads> blocks;
  const auto on_every_thread = [](auto body) {
    std::array<std::jthread, kThreads> threads;
    for (std::size_t index = 0; index < kThreads; ++index)
      threads[index] = std::jthread(body, index);
  };
  on_every_thread([&](std::size_t index) {
    for (std::size_t total = 0, size = index + 1; total < kLarge / kThreads; total += size) {
      size = size * 31 % 40'009;
      fill(blocks[index].emplace_back(block_at(std::malloc(size), size)), {size});
    }
  });
  for (const auto& owned : blocks) evict(std::ranges::max(owned, {}, &Memory::size));
  on_every_thread([&](std::size_t index) {
    for (const Memory block : blocks[(index + 1) % kThreads]) {
      check(block, {block.size()});
      std::free(block.data());
    }
  });
}

Memory early_block;
Memory early_region;

/// Runs before every constructor, the shim's included.
void allocate_early(int, char** arguments, char**) {
  if (arguments[1] == nullptr || arguments[2] == nullptr) return;
  if (std::strstr(arguments[2], "before_main") == nullptr) return;
  early_block = block_at(std::malloc(kSize), kSize);
  early_region = map_far(kSize);
  fill(early_block, kFirst);
  fill(early_region, kSecond);
}
[[gnu::used, gnu::section(".preinit_array")]] const auto kAllocateEarly = &allocate_early;

CASE(memory_allocated_before_main_is_far) {
  evict(early_block);
  evict(early_region);
  check(early_region, kSecond);
  check(block_at(std::realloc(early_block.data(), 2 * kSize), kSize), kFirst);
}

CASE(dynamic_loader_allocates_while_the_heap_is_remote) {
  const Memory region = remote_region(kSize, kFirst);
  // A failed look-up allocates its message, here as the first allocation of a thread.
  std::thread([] {
    EXPECT(dlsym(RTLD_NEXT, "no_such_symbol") == nullptr);
    EXPECT(std::strstr(dlerror(), "no_such_symbol") != nullptr);
  }).join();
  void* library = dlopen("libresolv.so.2", RTLD_NOW);
  EXPECT(library != nullptr);
  evict(page_around(block_at(library, 1)));
  // The loader's own records are now remote, and the fork handlers must cope with that.
  in_child([&] { EXPECT(dlsym(library, "inet_net_pton") != nullptr); });
  EXPECT(dlsym(library, "inet_net_pton") != nullptr && dlclose(library) == 0);
  check(region, kFirst);
}

CASE(thread_destructors_allocate) {
  static const Memory region = remote_region(kSize, kFirst);
  static std::atomic<int> destroyed;
  static pthread_key_t key;
  // Setting the key again makes this run in every round, so also after the allocator's own.
  const auto destroy = [](void* block) {
    check(block_at(block, 100), kSecond);
    check(region.first(kPage), kFirst);
    std::free(block);
    std::free(std::malloc(kSize));
    void* next = std::malloc(100);
    fill(block_at(next, 100), kSecond);
    pthread_setspecific(key, next);
    ++destroyed;
  };
  EXPECT(pthread_key_create(&key, destroy) == 0);
  for (int round = 0; round < 20; ++round) {
    std::thread([] {
      thread_local const std::vector<std::byte> freed_at_exit(kPage);
      void* block = std::malloc(100);
      fill(block_at(block, 100), kSecond);
      pthread_setspecific(key, block);
    }).join();
  }
  EXPECT(destroyed == 20 * PTHREAD_DESTRUCTOR_ITERATIONS);
}

}  // namespace
}  // namespace far::compat
