/* far.h: lets a program tell far what it knows about its own memory. Link with -lfar.
 *
 * Every function is thread-safe and leaves errno alone, except one that fails with NULL. Those
 * that return int give a negative error number when they fail. Without a daemon, hints do nothing
 * and succeed.
 *
 * A hint is queued, and the call returns at once. It applies to every page that its range touches,
 * and never changes a byte. It fails with -EAGAIN if the queue is full, and with -EINVAL if the
 * range wraps around. Hints may be given from a signal handler, once the process has attached.
 *
 * Until then, far_section(), far_pin() and far_phase() first connect to the daemon. */
#ifndef FAR_H
#define FAR_H

/* NOLINTBEGIN(modernize-*,readability-identifier-naming): this is C. */
#include <stddef.h>
#include <stdint.h>

/* Grows by one with each release that adds to this file. Nothing is ever changed or removed. */
#define FAR_API_VERSION 3

#ifdef __cplusplus
extern "C" {
#endif

/* The FAR_API_VERSION of the library that is loaded. */
int far_api_version(void);

/* A section of the job's config. It stays valid in a forked child. */
typedef int32_t far_section_t;
#define FAR_DEFAULT_SECTION 0
/* For far_stats() only. */
#define FAR_WHOLE_JOB (-1)

/* The section with this name, or FAR_DEFAULT_SECTION if the config has none. */
far_section_t far_section(const char* name);

/* Allocates in a section, whatever the config's rules say. `alignment` is a power of two, or 0 for
 * that of malloc. Returns NULL on failure, with errno set to ENOMEM or EINVAL. */
void* far_alloc(far_section_t section, size_t size, size_t alignment);
/* Frees a block from far_alloc(), which must not be given to free() or realloc(). Takes NULL. */
void far_free(void* block);

/* Starts to fetch a range. One call brings in at most half of the section's budget. */
int far_prefetch(const void* start, size_t size);
/* Starts to fetch `size` bytes at each of `count` addresses, in order. Returns how many addresses
 * were taken, which is fewer than `count` only if the queue is full. The daemon drops those that
 * find 8,192 others still waiting. In a section with short lines it fetches those, for
 * far_gather(), and no pages. */
size_t far_prefetch_batch(const void* const* addresses, size_t count, size_t size);

/* Copy `size` bytes from, or to, each address, in order, as a loop of memcpy would. `out` and `in`
 * hold the rows one after another. These are no hints: they return when all is copied, and work on
 * any memory. In a section with short lines, they move only the lines that the rows touch.
 *
 * They fail, and then change no byte, with -EINVAL if count * size or a row's end overflows, and
 * with -EFAULT if a row, the addresses or the buffer is not mapped. */
int far_gather(const void* const* addresses, size_t count, size_t size, void* out);
int far_scatter(void* const* addresses, size_t count, size_t size, const void* in);

/* Fetches a range and keeps it local, until it is unpinned or unmapped. Pins count against the
 * budget, up to `pin_limit_bytes`; pages beyond that come and go as usual. They do not nest, and a
 * forked child has none. */
int far_pin(const void* start, size_t size);
int far_unpin(const void* start, size_t size);

/* Starts to send a range away, even though there is room for it. */
int far_evict(const void* start, size_t size);
/* Marks the local pages of a range as the first to go when room is needed. */
int far_cold(const void* start, size_t size);

/* Gives up the content of the whole pages inside a writable range, which may be written again at
 * once. Local pages are zeroed now, so they are not written back, and become the first to go. For
 * remote ones a hint is queued: each then reads as zeros or as it was. In a shared mapping the
 * zeros reach its file too. Fails as a hint does, or with -ENOMEM where the range is not mapped. */
int far_discard(void* start, size_t size);

/* Says that the job starts the phase of this name. -EINVAL if that is empty or too long. */
#define FAR_LONGEST_PHASE_NAME 64
int far_phase(const char* name);

/* Maps a shared region privately, and gives its size. A write changes only this process's copy, and
 * munmap() ends it. Returns NULL on failure, with one of these in errno:
 *   ENOENT   No region has that name.        EBUSY     It is not sealed yet.
 *   EACCES   Its owner has not admitted you. ENOKEY    This host lacks its share key.
 *   EIO      Some of it is on no node.       ENOTCONN  The process cannot reach the daemon.
 *   ENAMETOOLONG, EINVAL or ENOMEM. */
#define FAR_LONGEST_SHARE_NAME 255
void* far_share_open(const char* name, size_t* size);

/* Claims a name and the room for a region, and returns a descriptor for the next two calls. If that
 * is closed before the region is sealed, nothing is left. `hosts` and `users` say who may read it,
 * with commas between; a user is a number, "all" or "pods". NULL admits any host, and no other
 * user. It fails with -EEXIST if the name is taken, and with -ENOSPC or -EDQUOT for lack of room.
 */
int far_share_create(const char* name, size_t size, const char* hosts, const char* users);
/* Appends to the region. An error may be that of an earlier call. */
int far_share_write(int writer, const void* bytes, size_t size);
/* Lets others open the region, or fails with -EINVAL unless exactly its size was written. Closes
 * the descriptor either way. */
int far_share_seal(int writer);

/* Before a function, lets far-cc offload its loops: run them on the nodes that hold their data. */
#ifdef __clang__
#define FAR_OFFLOAD __attribute__((annotate("far_offload")))
#else
#define FAR_OFFLOAD
#endif

/* Later versions add fields at the end only. */
typedef struct far_stats_t {
  /* Zero if the process is not attached to a daemon, and then so is all the rest. */
  uint64_t budget_bytes;
  uint64_t local_bytes;
  uint64_t pinned_bytes;
  uint64_t pin_limit_bytes;
  /* The rest count from the job's start. */
  uint64_t faults;
  /* The faults that waited for a memory node. */
  uint64_t remote_faults;
  uint64_t fetched_bytes;
  uint64_t prefetched_bytes;
  uint64_t written_bytes;
  uint64_t evicted_bytes;
  uint64_t stall_nanoseconds;
  /* Calls of far_phase() since the daemon last started. */
  uint64_t phases;
  /* The part of local_bytes that caches short lines, and of fetched_bytes that came as such. */
  uint64_t line_cache_bytes;
  uint64_t line_fetched_bytes;
} far_stats_t;

/* Reads the figures of a section, or of FAR_WHOLE_JOB, as of up to 0.2 s ago. `size` is
 * sizeof *stats; fields that the library does not know are set to zero. */
int far_stats(far_section_t section, far_stats_t* stats, size_t size);

#ifdef __cplusplus
}
#endif

#if defined(__cplusplus) && __cplusplus >= 201703L
#include <cerrno>
#include <memory_resource>
#include <new>
#include <type_traits>
#include <utility>

namespace far {

/* Allocates in a section: std::pmr::vector<Edge> edges(&resource). */
class section_resource final : public std::pmr::memory_resource {
 public:
  explicit section_resource(const char* name) noexcept : section_(far_section(name)) {}

  far_section_t section() const noexcept { return section_; }

 private:
  void* do_allocate(std::size_t size, std::size_t alignment) override {
    if (void* block = far_alloc(section_, size, alignment)) return block;
#ifdef __cpp_exceptions
    throw std::bad_alloc();
#else
    __builtin_abort();
#endif
  }
  void do_deallocate(void* block, std::size_t, std::size_t) override { far_free(block); }
  /* Resources of different sections differ, so that moving a container moves its elements. */
  bool do_is_equal(const std::pmr::memory_resource& other) const noexcept override {
#ifdef __cpp_rtti
    const auto* alike = dynamic_cast<const section_resource*>(&other);
    return alike != nullptr && alike->section_ == section_;
#else
    return this == &other;
#endif
  }

  far_section_t section_;
};

/* An array of rows in a section, which are read and written in batches. Its rows start undefined,
 * and data() is ordinary memory. A call that gets an index beyond size() returns -ERANGE, and
 * changes nothing. */
template <typename Row>
class table {
  static_assert(std::is_trivially_copyable_v<Row>, "rows are copied as bytes");

 public:
  /* Fails as section_resource does. */
  table(const char* section, std::size_t rows) : size_(rows) {
    const std::size_t bytes = rows <= SIZE_MAX / sizeof(Row) ? rows * sizeof(Row) : SIZE_MAX;
    const std::size_t alignment = alignof(Row) > 4096 ? alignof(Row) : 4096;
    rows_ = static_cast<Row*>(section_resource(section).allocate(bytes, alignment));
  }
  table(table&& other) noexcept
      : rows_(std::exchange(other.rows_, nullptr)), size_(std::exchange(other.size_, 0)) {}
  table& operator=(table other) noexcept {
    std::swap(rows_, other.rows_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~table() { far_free(rows_); }

  std::size_t size() const noexcept { return size_; }
  Row* data() noexcept { return rows_; }
  const Row* data() const noexcept { return rows_; }

  template <typename Index>
  int gather(const Index* indexes, std::size_t count, Row* out) const noexcept {
    return in_batches(indexes, count, [out](void* const* rows, std::size_t first, std::size_t n) {
      return far_gather(rows, n, sizeof(Row), out + first);
    });
  }
  template <typename Index>
  int scatter(const Index* indexes, std::size_t count, const Row* in) noexcept {
    return in_batches(indexes, count, [in](void* const* rows, std::size_t first, std::size_t n) {
      return far_scatter(rows, n, sizeof(Row), in + first);
    });
  }
  /* -EAGAIN if the queue took only some. */
  template <typename Index>
  int prefetch(const Index* indexes, std::size_t count) const noexcept {
    return in_batches(indexes, count, [](void* const* rows, std::size_t, std::size_t n) {
      return far_prefetch_batch(rows, n, sizeof(Row)) == n ? 0 : -EAGAIN;
    });
  }

 private:
  template <typename Index, typename Call>
  int in_batches(const Index* indexes, std::size_t count, Call call) const noexcept {
    static_assert(std::is_integral_v<Index>, "an index is a whole number");
    for (std::size_t at = 0; at < count; ++at) {
      if (static_cast<std::size_t>(indexes[at]) >= size_) return -ERANGE;
    }
    constexpr std::size_t batch = 1024;
    void* rows[batch];
    for (std::size_t first = 0; first < count; first += batch) {
      const std::size_t n = count - first < batch ? count - first : batch;
      for (std::size_t at = 0; at < n; ++at) rows[at] = rows_ + indexes[first + at];
      if (const int status = call(rows, first, n)) return status;
    }
    return 0;
  }

  Row* rows_ = nullptr;
  std::size_t size_;
};

} /* namespace far */
#endif
/* NOLINTEND(modernize-*,readability-identifier-naming) */

#endif
