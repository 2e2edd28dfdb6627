#include "memnode/backing.h"

#include <sys/file.h>

#include <csignal>
#include <map>

#include "base/error.h"
#include "base/files.h"
#include "base/log.h"
#include "base/mapping.h"
#include "base/text.h"

namespace far::memnode {
namespace {

/// A file that one process owns for as long as it runs. It starts and ends without contents.
class ScratchFile {
 public:
  /// Writes `label` at the start. Throws Error if another process has the file, or if it holds
  /// anything but what a killed owner with the same label left.
  ScratchFile(const std::filesystem::path& path, std::string_view label)
      : fd_(open_fd(path, O_RDWR | O_CREAT, "use")) {
    // A limit on file sizes then fails the call, as a full disk does.
    std::signal(SIGXFSZ, SIG_IGN);
    const std::string action = "use " + path.string();
    if (!S_ISREG(require(fd_.facts(), action).st_mode)) {
      throw Error("cannot {}: it is not a regular file", action);
    }
    if (::flock(fd_.get(), LOCK_EX | LOCK_NB) < 0) {
      throw Error("cannot {}: another process is using it; name a new file", action);
    }
    std::string start(label.size(), '\0');
    if (::pread(fd_.get(), start.data(), start.size(), 0) != 0 && start != label) {
      throw Error("cannot {}: it holds other data, which would be lost; name a new file", action);
    }
    require(Status::of_call(::fchmod(fd_.get(), 0600)), action);
    require(Status::of_call(::ftruncate(fd_.get(), 0)), action);
    require(discard(Bytes{}, to_bytes(Pages{1})), "punch holes in " + path.string());
    require(Status::of_call(::pwrite(fd_.get(), label.data(), label.size(), 0)), action);
  }
  ~ScratchFile() { std::ignore = ::ftruncate(fd_.get(), 0); }

  /// Takes disk space now, so that a store through a mapping cannot fail for lack of it.
  Status allocate(Bytes offset, Bytes size) const {
    const Status status = fallocate(0, offset, size);
    // A failed call keeps the space that it did get.
    if (!status.ok()) std::ignore = discard(offset, size);
    return status;
  }
  /// Returns the space; the range then reads as zeros.
  Status discard(Bytes offset, Bytes size) const {
    return fallocate(FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, size);
  }
  const Fd& fd() const { return fd_; }

 private:
  Status fallocate(int mode, Bytes offset, Bytes size) const {
    return Status::of_call(::fallocate(fd_.get(), mode, static_cast<off_t>(offset.count),
                                       static_cast<off_t>(size.count)));
  }

  Fd fd_;
};

class FileBacking {
 public:
  // The mapping is twice the capacity, to leave room for gaps between slabs of unequal sizes.
  FileBacking(const std::filesystem::path& path, Bytes capacity)
      : name_(path.string()),
        file_(path, "far-memnode slabs, version 1\n"),
        mapping_(Mapping::shared(file_.fd(), kFirstOffset + capacity * 2)) {}

  SlabMemory allocate(Bytes size) {
    const Bytes offset = first_gap(size);
    require(file_.allocate(offset, size),
            fmt::format("allocate {} in {}", format_size(size), name_));
    used_.emplace(offset, size);
    return {mapping_.bytes().subspan(offset.count, size.count),
            {nullptr, [this, offset, size](void*) { release(offset, size); }}};
  }

 private:
  /// Past the label, and aligned for huge pages.
  static constexpr Bytes kFirstOffset{kChunkSize};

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

Backing make_ram_backing() {
  return [](Bytes size) {
    const auto mapping = std::make_shared<Mapping>(Mapping::huge(size));
    return SlabMemory{mapping->bytes(), mapping};
  };
}

Backing make_file_backing(const std::filesystem::path& path, Bytes capacity) {
  return std::bind_front(&FileBacking::allocate, std::make_shared<FileBacking>(path, capacity));
}

}  // namespace far::memnode
