// Frees memory and takes it again, and prints what the job's counts gained meanwhile.

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <string>
#include <string_view>

#include "far.h"
#include "tests/programs/compat/expect.h"
#include "tests/programs/compat/paging.h"

namespace far::compat {
namespace {

far_stats_t figures() {
  // fard publishes them at least five times a second.
  usleep(250'000);
  far_stats_t stats{};
  EXPECT(far_stats(FAR_WHOLE_JOB, &stats, sizeof stats) == 0);
  return stats;
}

/// With FIFO replacement, all that is older than a new page leaves before it.
void push_out_everything() {
  const Memory newest = map_far(kPage);
  fill(newest, kZeros);
  evict(newest);
  EXPECT(kLibc.unmap(newest) == 0);
}

/// Blocks of one size, which come and go by the calls that `way` names.
class Blocks {
 public:
  Blocks(std::string_view way, std::size_t size, std::size_t total)
      : way_(way), size_(size), blocks_(local_array(std::max<std::size_t>(total / size, 1))) {}

  void take() {
    for (std::byte*& block : blocks_) {
      block = static_cast<std::byte*>(take_one(block));
      EXPECT(block != nullptr && block != MAP_FAILED);
    }
  }

  void give_up() {
    for (std::byte* block : blocks_) give_up_one(block);
  }

  void write(Pattern pattern) const {
    for (std::byte* block : blocks_) fill({block, size_}, pattern);
  }

  void expect(Pattern pattern) const {
    for (std::byte* block : blocks_) check({block, size_}, pattern);
  }

  /// Returns once the kernel says that none of their pages is left.
  void push_out() const {
    push_out_everything();
    for (std::byte* block : blocks_) {
      const Memory pages = pages_of(block);
      if (msync(pages.data(), pages.size(), MS_ASYNC) == 0) evict(pages);
    }
  }

  std::size_t resident_bytes() const {
    std::size_t pages = 0;
    for (std::byte* block : blocks_) pages += resident_pages({block, size_});
    return pages * kPage;
  }

 private:
  static std::span<std::byte*> local_array(std::size_t count) {
    const Memory memory = kRaw.map(nullptr, count * sizeof(void*), kReadWrite, kAnonymous);
    return {reinterpret_cast<std::byte**>(memory.data()), count};
  }

  Memory pages_of(std::byte* block) const {
    const std::size_t offset = reinterpret_cast<std::uintptr_t>(block) % kPage;
    return {block - offset, (offset + size_ + kPage - 1) / kPage * kPage};
  }

  void* take_one(void* before) const {
    if (way_ == "malloc") return std::malloc(size_);
    if (way_ == "calloc") return std::calloc(1, size_);
    if (way_ == "realloc") return std::realloc(std::malloc(size_ / 2), size_);
    if (way_ == "brk") return sbrk(static_cast<std::intptr_t>(size_));
    return way_ == "mmap" || before == nullptr ? map_far(size_).data() : before;
  }

  void give_up_one(std::byte* block) const {
    if (way_.ends_with("alloc")) return std::free(block);
    if (way_ == "brk") return EXPECT(sbrk(-static_cast<std::intptr_t>(size_)) != MAP_FAILED);
    if (way_ == "mmap") return EXPECT(munmap(block, size_) == 0);
    EXPECT(madvise(block, size_, way_ == "MADV_FREE" ? MADV_FREE : MADV_DONTNEED) == 0);
  }

  std::string_view way_;
  std::size_t size_;
  std::span<std::byte*> blocks_;
};

template <typename Work>
void report(Work work) {
  const far_stats_t before = figures();
  const std::size_t resident = work();
  const far_stats_t after = figures();
  say(R"({"fetched_bytes": %lu, "written_bytes": %lu, "faults": %lu, "resident_bytes": %zu})",
      after.fetched_bytes - before.fetched_bytes, after.written_bytes - before.written_bytes,
      after.faults - before.faults, resident);
}

void run(std::string_view story, std::string_view way, std::size_t size, std::size_t total) {
  // The first time fills the ballast. After the second, nothing local has yet to be written.
  push_out_everything();
  push_out_everything();
  Blocks blocks(way, size, total);
  const auto take_and_use = [&](Pattern pattern) {
    blocks.take();
    if (way == "calloc") blocks.expect(kZeros);
    blocks.write(pattern);
  };
  // Zeros keep the job near its budget, and cost no write.
  check(map_far(paging.budget / 16 * 9), kZeros);
  figures();
  if (story == "fresh") {
    return report([&] { return blocks.take(), blocks.resident_bytes(); });
  }
  take_and_use(kFirst);
  if (story == "untouched") {
    // Blocks that were never used come back for calloc.
    Blocks idle("malloc", size, total);
    idle.take();
    idle.give_up();
    return report([&] { return blocks.take(), blocks.resident_bytes(); });
  }
  const auto loop = [&] {
    for (std::uint64_t round = 1; round <= 100; ++round) {
      blocks.give_up();
      take_and_use({round});
      blocks.expect({round});
    }
  };
  if (story == "loop_ends") {
    loop();
    // The program goes on to other work, in which it allocates now and then.
    return report([&] {
      blocks.give_up();
      const Memory other = map_far(2 * paging.budget);
      for (std::size_t at = 0; at < other.size(); at += 16 * kPage) {
        check(other.subspan(at, 16 * kPage), kZeros);
        std::free(std::malloc(1));
      }
      return blocks.push_out(), 0;
    });
  }
  if (story == "loop") {
    report([&] { return loop(), 0; });
    // Whatever the loop has left behind may now go far, and must still do for its next user.
    blocks.give_up();
    blocks.push_out();
    take_and_use(kSecond);
    return blocks.expect(kSecond);
  }
  if (story == "far_then_freed") blocks.push_out();
  report([&] {
    blocks.give_up();
    if (story != "far_then_freed") blocks.push_out();
    if (story != "freed") take_and_use(kSecond);
    return 0;
  });
  if (story != "freed") blocks.expect(kSecond);
}

}  // namespace
}  // namespace far::compat

int main(int count, char** arguments) {
  using namespace far::compat;
  if (count != 6) fail("usage: reuse BUDGET STORY WAY SIZE TOTAL");
  paging.budget = std::stoul(arguments[1]);
  run(arguments[2], arguments[3], std::stoul(arguments[4]), std::stoul(arguments[5]));
}
