#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "base/units.h"
#include "proto/shim_messages.h"

/// What makes a core file whole. The kernel fetches nothing while it dumps, so either the pages
/// come home first, or fard keeps them and `far core` writes them into the file.
namespace far::shim {

/// With no early exit, so that the time taken tells nothing of either.
inline bool is_same_secret(const Token& one, const Token& other) {
  return ((one[0] ^ other[0]) | (one[1] ^ other[1])) == 0;
}

/// Starts a page of every attached process, and so tells whose a core file is. The next page is
/// present and all zeros, and the one after is missing: a file in which only that one is a hole
/// still shows which pages the process had.
struct CoreMark {
  /// What `far core` calls it.
  std::uint64_t id = 0;
  /// Whoever asks fard for the pages must have read this from the file or from the process.
  Token secret{};

  bool operator==(const CoreMark&) const = default;
  bool matches(const CoreMark& other) const {
    return is_same_secret(secret, other.secret) && id == other.id;
  }
};

struct CrashNote {
  enum class State : std::uint32_t {
    none = 0,
    /// Set by the shim: it is about to dump core, and waits for its pages.
    fetch,
    whole,
    /// Set by either: it dumps without them.
    partial,
  };

  std::atomic<State> state;
  /// Set by fard: what is still to come, why it will not, and how long it is kept instead.
  std::atomic<std::uint64_t> remote_pages;
  Text<511> refusal;
  std::atomic<std::uint32_t> keeps_pages;

  // Set by the shim.
  CoreMark mark;
  PageNumber mark_page;
  std::uint32_t pid = 0;
  /// The working directory, where a core file goes unless core_pattern names another.
  Text<1023> directory;
};

/// How much more the process's cgroups can take. The evictor measures it twice a second, and at
/// once when `asked` is set, which it then clears.
struct RoomReport {
  std::atomic<std::uint32_t> asked;
  /// Set by fard: the job's local heap. The evictor copies it as it measures, so that the figures
  /// stay of use after the process has been stopped.
  std::atomic<std::uint64_t> heap_pages;
  std::atomic<std::uint64_t> heap_pages_then;
  /// Of the cgroup with the least room; zeros if none has a limit.
  std::atomic<std::uint64_t> id;
  std::atomic<std::uint64_t> limit_bytes;
  std::atomic<std::uint64_t> used_bytes;
};

/// The evictor's latest move. If it is killed or stopped there, those pages are in neither their
/// place nor the outbox, but at `target`.
struct LastMove {
  PageRange source;
  PageNumber target;
};

inline constexpr std::size_t kMostCoresOfUser = 16;

/// Follows Welcome.
struct AskCores {
  Header header{.kind = Kind::ask_cores};
};

/// The ids of the job's dead processes whose pages are kept.
struct Cores {
  Header header{.kind = Kind::cores};
  std::uint64_t count = 0;
  std::array<std::uint32_t, kMostCoresOfUser> ids{};
};

}  // namespace far::shim
