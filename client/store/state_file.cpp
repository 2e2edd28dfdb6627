#include "client/store/state_file.h"

#include <sys/mman.h>
#include <sys/statvfs.h>

namespace far {

MappedFile::MappedFile(const std::filesystem::path& path, Bytes largest) {
  const std::string action = "open " + path.string();
  file_ = require(
      Fd::of_call(path.empty()
                      ? ::memfd_create("far-table", MFD_CLOEXEC)
                      : ::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600)),
      action);
  const struct stat facts = require(file_.facts(), action);
  size_ = std::min(Bytes{static_cast<std::uint64_t>(facts.st_size)}, largest);
  // A copy of the file may be sparse, and on a full tmpfs even reading a hole raises SIGBUS.
  if (facts.st_blocks * S_BLKSIZE < facts.st_size) {
    require(Status{::posix_fallocate(file_.get(), 0, static_cast<off_t>(size_.count))}, action);
  }
  mapping_ = Mapping::shared(file_, largest);
}

bool MappedFile::leaves_room_at(Bytes size) const {
  struct statvfs facts {};
  if (::fstatvfs(file_.get(), &facts) != 0 || facts.f_blocks == 0) return true;
  const Bytes kept = std::min(Bytes{facts.f_blocks * facts.f_frsize} / 8, mib(64));
  return size + kept <= size_ + Bytes{facts.f_bavail * facts.f_frsize};
}

Status MappedFile::grow_to(Bytes size) {
  if (size <= size_) return {};
  if (size.count > mapping_.bytes().size()) return {EFBIG};
  const Status status{::posix_fallocate(file_.get(), static_cast<off_t>(size_.count),
                                        static_cast<off_t>((size - size_).count))};
  if (status.ok()) size_ = size;
  return status;
}

}  // namespace far
