#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <set>

#include "base/fd.h"
#include "runahead/machine/memory.h"

namespace far::runahead::test {

/// A pointer or a number, as a register holds it.
template <typename Thing>
std::uint64_t word_of(Thing thing) {
  if constexpr (std::is_pointer_v<Thing>) {
    return reinterpret_cast<std::uint64_t>(thing);
  } else {
    return thing;
  }
}

inline PageNumber page_of(const void* place) { return PageNumber::containing(word_of(place)); }

/// The test's own memory, less the pages that it hides.
class OwnPages final : public PageSource {
 public:
  bool is_present(PageNumber page) override {
    std::uint8_t byte = 0;
    return copy(page.address(), {&byte, 1});
  }
  bool read(std::uint64_t address, std::span<std::uint8_t> bytes) override {
    were_read.insert(PageNumber::containing(address));
    return copy(address, bytes);
  }

  std::set<PageNumber> hidden;
  std::set<PageNumber> were_read;

 private:
  bool copy(std::uint64_t address, std::span<std::uint8_t> bytes) const {
    return !hidden.contains(PageNumber::containing(address)) &&
           ::pread(memory_.get(), bytes.data(), bytes.size(), static_cast<off_t>(address)) ==
               static_cast<ssize_t>(bytes.size());
  }

  Fd memory_{::open("/proc/self/mem", O_RDONLY | O_CLOEXEC)};
};

}  // namespace far::runahead::test
