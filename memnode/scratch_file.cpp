#include "memnode/scratch_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <csignal>
#include <string>
#include <tuple>

#include "base/error.h"

namespace far {
namespace {

bool is_empty_or_labelled(const Fd& file, std::string_view label) {
  std::string start(label.size(), '\0');
  return ::pread(file.get(), start.data(), start.size(), 0) == 0 || start == label;
}

}  // namespace

ScratchFile::ScratchFile(const std::filesystem::path& path, std::string_view label) {
  // A limit on file sizes then fails the call, as a full disk does.
  std::signal(SIGXFSZ, SIG_IGN);
  const std::string action = "use " + path.string();
  fd_ = require(Fd::of_call(::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600)), action);
  struct stat facts {};
  require(Status::of_call(::fstat(fd_.get(), &facts)), action);
  if (!S_ISREG(facts.st_mode)) throw Error("cannot {}: it is not a regular file", action);
  if (::flock(fd_.get(), LOCK_EX | LOCK_NB) < 0) {
    throw Error("cannot {}: another process is using it; name a new file", action);
  }
  if (!is_empty_or_labelled(fd_, label)) {
    throw Error("cannot {}: it holds other data, which would be lost; name a new file", action);
  }
  require(Status::of_call(::fchmod(fd_.get(), 0600)), action);
  require(Status::of_call(::ftruncate(fd_.get(), 0)), action);
  require(discard(Bytes{}, to_bytes(Pages{1})), "punch holes in " + path.string());
  require(Status::of_call(::pwrite(fd_.get(), label.data(), label.size(), 0)), action);
}

ScratchFile::~ScratchFile() { std::ignore = ::ftruncate(fd_.get(), 0); }

Status ScratchFile::allocate(Bytes offset, Bytes size) const {
  const Status status = Status::of_call(
      ::fallocate(fd_.get(), 0, static_cast<off_t>(offset.count), static_cast<off_t>(size.count)));
  // A failed call keeps the space that it did get.
  if (!status.ok()) std::ignore = discard(offset, size);
  return status;
}

Status ScratchFile::discard(Bytes offset, Bytes size) const {
  return Status::of_call(::fallocate(fd_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                                     static_cast<off_t>(offset.count),
                                     static_cast<off_t>(size.count)));
}

}  // namespace far
