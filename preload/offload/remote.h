#pragma once

#include "base/fd.h"
#include "preload/loops/held_signals.h"
#include "preload/thread_role.h"
#include "proto/shim_offload.h"

/// The shim's end of proto/shim_offload.h.
namespace far::shim::offloading {

/// While a thread holds descriptors or memory, no handler may jump away with it.
class Undisturbed {
 public:
  Undisturbed() {
    signals_.hold();
    no_cancellation_.emplace();
  }
  Undisturbed(Undisturbed&&) = delete;
  ~Undisturbed() {
    no_cancellation_.reset();
    signals_.release();
  }

 private:
  loops::HeldSignals signals_{};
  std::optional<NoCancellation> no_cancellation_;
};

/// Memory for one call, since a program's thread may have a small stack.
class Scratch {
 public:
  Scratch() = default;
  explicit Scratch(std::size_t size);
  Scratch(Scratch&&) = delete;
  Scratch& operator=(Scratch&& other) noexcept {
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~Scratch();

  /// Empty for lack of memory.
  std::span<std::byte> bytes() const { return bytes_; }

 private:
  std::span<std::byte> bytes_;
};

/// Reads which pages are neither in the process nor in swap.
class Presence {
 public:
  Presence();

  /// Calls `visit(bool is_missing)` for each. Returns false if the kernel will not tell.
  template <typename Visit>
  bool for_each(PageRange range, Visit visit) const {
    constexpr std::uint64_t kPresentOrSwapped = 3ULL << 62U;
    while (!range.empty()) {
      const std::span<const std::uint64_t> entries = read(range);
      if (entries.empty()) return false;
      for (const std::uint64_t entry : entries) visit((entry & kPresentOrSwapped) == 0);
      range.first = range.first + Pages{entries.size()};
    }
    return true;
  }

 private:
  std::span<const std::uint64_t> read(PageRange range) const;

  Fd file_;
  Scratch buffer_{kib(32).count};
};

struct Answer {
  /// Of a walk that fard has found not worth it yet, and of one that it has run.
  Pages pages;
  bool has_run = false;
  std::uint64_t gap = 0;
  Scratch outcomes;
};

/// Has fard run what it can of `count` iterations from `call`. A failure leaves `answer` empty.
void ask_fard(const offload::Kernel& kernel, const offload::Call& call, std::uint64_t count,
              Pages most_pages, Answer& answer);

}  // namespace far::shim::offloading
