#include "client/system/shared_memory.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <climits>
#include <vector>

#include "base/error.h"

namespace far {
namespace {

constexpr int kSeals = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;

}  // namespace

SharedMemory SharedMemory::create(const char* name, Bytes size) {
  constexpr std::string_view kAction = "make shared memory";
  Fd file = require(Fd::of_call(::memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING)), kAction);
  require(Status::of_call(::ftruncate(file.get(), static_cast<off_t>(size.count))), kAction);
  require(Status::of_call(::fcntl(file.get(), F_ADD_SEALS, kSeals)), kAction);
  return adopt(std::move(file), size);
}

SharedMemory SharedMemory::adopt(Fd file, Bytes size) {
  if (!is_sealed_at(file, size)) {
    throw Error("the shared memory is not sealed, or has the wrong size");
  }
  SharedMemory memory;
  memory.mapping_ = Mapping::shared_by_chunks(file, size);
  memory.file_ = std::move(file);
  return memory;
}

std::uint64_t SharedMemory::identity_of(int descriptor) {
  // The seals come first: on a file of another kind even fstat can wait.
  const int seals = ::fcntl(descriptor, F_GET_SEALS);
  struct stat facts {};
  const bool sealed = seals >= 0 && (seals & kSeals) == kSeals;
  return sealed && ::fstat(descriptor, &facts) == 0 ? facts.st_ino : 0;
}

bool SharedMemory::is_sealed_at(const Fd& file, Bytes size) {
  return identity_of(file.get()) != 0 && std::cmp_equal(file.facts()->st_size, size.count);
}

bool SharedMemory::map_in(std::span<std::byte> memory) {
  std::vector<unsigned char> presence(memory.size() / kPageSize);
  return ::mincore(memory.data(), memory.size(), presence.data()) == 0 &&
         std::ranges::all_of(presence, [](unsigned char flags) { return (flags & 1U) != 0; }) &&
         ::madvise(memory.data(), memory.size(), MADV_POPULATE_WRITE) == 0;
}

void SharedMemory::free(std::span<std::byte> memory) {
  ::madvise(memory.data(), memory.size(), MADV_REMOVE);
}

void SharedMemory::wake_waiters(std::atomic<std::uint32_t>& word) {
  ::syscall(SYS_futex, &word, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
}

}  // namespace far
