#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "base/fd.h"
#include "base/units.h"

namespace far {

/// All that a program gets without asking for more, within the limits that the kernel checks.
inline constexpr PageRange kOrdinaryAddresses{PageNumber{16}, PageNumber{(1ULL << 35U) - 1}};

/// One message from the kernel, in the kernel's layout, so that it can be read into a journal.
struct UserfaultMessage {
  enum class Kind : std::uint8_t {
    none = 0,
    fault = 0x12,
    fork = 0x13,
    remap = 0x14,
    remove = 0x15,
    unmap = 0x16,
  };

  Kind kind = Kind::none;
  std::array<std::uint8_t, 7> reserved{};
  std::array<std::uint64_t, 3> words{};

  PageNumber faulting_page() const { return PageNumber::containing(words[1]); }
  std::uint32_t faulting_thread() const { return static_cast<std::uint32_t>(words[2]); }
  int child_descriptor() const { return static_cast<int>(words[0]); }
  /// Zero from the kernel. A daemon that inherits the descriptor under another number sets it.
  std::uint64_t child_identity() const { return words[2]; }
  PageRange remap_source() const { return PageRange::covering(words[0], Bytes{words[2]}); }
  PageNumber remap_target() const { return PageNumber::containing(words[1]); }
  /// Of a remove or an unmap.
  PageRange range() const { return PageRange::covering(words[0], Bytes{words[1] - words[0]}); }
};

/// How far a call got. With `done` short of the whole, `status` is zero or says why it stopped.
struct Progress {
  Pages done;
  Status status;
};

/// What a copy does with the threads that wait for its pages.
enum class Waiters : bool { wake, stay };

/// A userfaultfd. Calls act on the address space that made it, whichever process makes them.
/// EAGAIN means that an event is unread or its thread has yet to run; ESRCH, that the space is
/// gone.
class Userfault {
 public:
  enum class Events { none, forks, all };
  /// A `marked` range raises events and can receive moves, but its holes never block.
  enum class Mode { paged, marked };

  Userfault() = default;
  explicit Userfault(Fd fd) : fd_(std::move(fd)) {}

  static Result<Fd> open_device();
  static Result<Userfault> create(const Fd& device);
  /// Succeeds if this kernel can move pages and the caller may receive fork events.
  /// EINVAL means too old a kernel; EACCES or EPERM, too little privilege.
  static Status probe();

  /// Succeeds if this kernel can move pages. A seccomp filter may forbid the question.
  static Status probe_unprivileged();
  /// Whether this kernel is known to be unable to move pages. It takes no privilege to ask.
  static bool kernel_is_too_old();

  /// Whether the descriptor really is a userfaultfd. Check one that a program sent.
  static bool is_userfault(const Fd& fd);
  /// The same for every descriptor of one userfaultfd, and for no other.
  std::uint64_t identity() const { return fd_.facts()->st_ino; }
  Result<Userfault> duplicate() const { return fd_.duplicate().as<Userfault>(); }
  Status handshake(Events events) const;
  Status watch(PageRange range, Mode mode) const;
  Status unwatch(PageRange range) const;
  /// Returns how many messages it read. Only a hostile program can make it wait: see
  /// lacks_nowait().
  Result<std::size_t> read(std::span<UserfaultMessage> messages) const;
  bool has_unread() const;

  Progress copy(PageRange target, const std::byte* source, Waiters waiters = Waiters::wake) const;
  /// Only the owner of the address space may move its pages.
  Progress move(PageRange source, PageNumber target) const;
  Status poison(PageNumber page) const;
  Status wake(PageRange range) const;
  /// Success if the space is alive and no event is under way; changes nothing.
  Status check_quiet() const;
  /// Whether it has had its handshake, and its address space still exists.
  bool is_in_use() const;
  /// Success if all of `range` is one registered mapping, and ENOENT if not; changes nothing.
  Status check_registered(PageRange range) const;

  const Fd& fd() const { return fd_; }

 private:
  Fd fd_;
};

}  // namespace far
