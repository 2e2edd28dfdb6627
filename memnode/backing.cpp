#include "memnode/backing.h"

#include <map>

#include "base/error.h"
#include "base/log.h"
#include "base/mapping.h"
#include "base/text.h"
#include "memnode/scratch_file.h"

namespace far::memnode {
namespace {

class RamSlab final : public SlabMemory {
 public:
  explicit RamSlab(Bytes size) : mapping_(Mapping::huge(size)) {}
  std::span<std::byte> bytes() const override { return mapping_.bytes(); }

 private:
  Mapping mapping_;
};

class RamBacking final : public Backing {
 public:
  std::unique_ptr<SlabMemory> allocate(Bytes size) override {
    return std::make_unique<RamSlab>(size);
  }
};

class FileBacking final : public Backing {
 public:
  // The mapping is twice the capacity, to leave room for gaps between slabs of unequal sizes.
  FileBacking(const std::filesystem::path& path, Bytes capacity)
      : name_(path.string()),
        file_(path, "far-memnode slabs, version 1\n"),
        mapping_(Mapping::shared(file_.fd(), kFirstOffset + capacity * 2)) {}

  std::unique_ptr<SlabMemory> allocate(Bytes size) override {
    const Bytes offset = first_gap(size);
    require(file_.allocate(offset, size),
            fmt::format("allocate {} in {}", format_size(size), name_));
    used_.emplace(offset, size);
    return std::make_unique<Slab>(*this, offset, size);
  }

 private:
  /// Past the label, and aligned for huge pages.
  static constexpr Bytes kFirstOffset{kChunkSize};

  class Slab final : public SlabMemory {
   public:
    Slab(FileBacking& owner, Bytes offset, Bytes size)
        : owner_(owner), offset_(offset), size_(size) {}
    Slab(const Slab&) = delete;
    Slab& operator=(const Slab&) = delete;
    ~Slab() override { owner_.release(offset_, size_); }
    std::span<std::byte> bytes() const override {
      return owner_.mapping_.bytes().subspan(offset_.count, size_.count);
    }

   private:
    FileBacking& owner_;
    Bytes offset_;
    Bytes size_;
  };

  Bytes first_gap(Bytes size) const {
    Bytes candidate = kFirstOffset;
    for (const auto& [offset, taken] : used_) {
      if (candidate + size <= offset) break;
      candidate = offset + taken;
    }
    if ((candidate + size).count > mapping_.bytes().size()) {
      throw Error("{} has no gap of {}", name_, format_size(size));
    }
    return candidate;
  }

  void release(Bytes offset, Bytes size) {
    if (const Status status = file_.discard(offset, size); !status.ok()) {
      log::error("cannot clear {} of {}, which will not be leased again: {}", format_size(size),
                 name_, describe(status));
      return;
    }
    used_.erase(offset);
  }

  std::string name_;
  ScratchFile file_;
  Mapping mapping_;
  /// Sizes by offset.
  std::map<Bytes, Bytes> used_;
};

}  // namespace

std::unique_ptr<Backing> make_ram_backing() { return std::make_unique<RamBacking>(); }

std::unique_ptr<Backing> make_file_backing(const std::filesystem::path& path, Bytes capacity) {
  return std::make_unique<FileBacking>(path, capacity);
}

}  // namespace far::memnode
