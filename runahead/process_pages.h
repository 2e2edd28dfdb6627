#pragma once

#include <sys/sysinfo.h>

#include "base/mapping.h"
#include "proto/presence_table.h"
#include "runahead/machine/memory.h"

namespace far::runahead {

/// Another process's memory, through two of its files in /proc, which are open only for reading.
class ProcessPages final : public PageSource {
 public:
  /// Throws Error.
  ProcessPages(Fd memory, Fd page_map, const Fd& presence)
      : memory_(std::move(memory)),
        page_map_(std::move(page_map)),
        presence_(Mapping::read_only(presence, Bytes{sizeof(PresenceTable)})) {}

  /// Call it now and then.
  void check_for_swap() {
    struct sysinfo host {};
    has_swap_ = ::sysinfo(&host) != 0 || host.totalswap > 0;
  }

  // Reading would fail for a far page, but would bring in one of a file, of swap or of a device.
  bool is_present(PageNumber page) override {
    const Presence belief = belief_of(page);
    if (belief == Presence::remote) return false;
    if (belief == Presence::local && !has_swap_) return true;
    std::uint64_t entry = 0;
    return read_at(page_map_, page.index * sizeof entry, &entry, sizeof entry) && entry >> 63U != 0;
  }
  bool may_be_far(PageNumber page) override { return belief_of(page) != Presence::unused; }
  bool read(std::uint64_t address, std::span<std::uint8_t> bytes) override {
    return read_at(memory_, address, bytes.data(), bytes.size());
  }
  std::array<int, 2> descriptors() const { return {memory_.get(), page_map_.get()}; }

 private:
  using Presence = PresenceTable::Presence;

  Presence belief_of(PageNumber page) const { return presence_.as<PresenceTable>()->find(page); }
  static bool read_at(const Fd& file, std::uint64_t offset, void* target, std::size_t size) {
    return ::pread(file.get(), target, size, static_cast<off_t>(offset)) ==
           static_cast<ssize_t>(size);
  }

  Fd memory_;
  Fd page_map_;
  Mapping presence_;
  bool has_swap_ = true;
};

}  // namespace far::runahead
