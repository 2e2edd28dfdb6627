#include "base/mapping.h"

#include <sys/mman.h>

#include "base/error.h"
#include "base/text.h"

namespace far {

Mapping::Mapping(Bytes size, int protection, int flags, int file, void* address) {
  void* start = ::mmap(address, size.count, protection, flags | MAP_NORESERVE, file, 0);
  if (start == MAP_FAILED) {
    const Status failure = Status::from_errno();
    require(failure, "map " + format_size(size));
  }
  bytes_ = {static_cast<std::byte*>(start), size.count};
}

Mapping::~Mapping() {
  if (!bytes_.empty()) ::munmap(bytes_.data(), bytes_.size());
}

Mapping Mapping::anonymous(Bytes size) {
  return {size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1};
}

Mapping Mapping::huge(Bytes size) {
  Mapping mapping = anonymous(size);
  ::madvise(mapping.data(), size.count, MADV_HUGEPAGE);
  return mapping;
}

Mapping Mapping::shared(const Fd& file, Bytes size) {
  return {size, PROT_READ | PROT_WRITE, MAP_SHARED, file.get()};
}

Mapping Mapping::shared_by_chunks(const Fd& file, Bytes size) {
  Mapping room(size + Bytes{kChunkSize}, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
  const std::size_t lead = -reinterpret_cast<std::uintptr_t>(room.data()) % kChunkSize;
  Mapping mapping(size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file.get(),
                  room.data() + lead);
  if (lead > 0) ::munmap(room.data(), lead);
  room.bytes_ = room.bytes_.subspan(lead + to_bytes(to_pages(size)).count);
  return mapping;
}

Mapping Mapping::read_only(const Fd& file, Bytes size) {
  return {size, PROT_READ, MAP_SHARED, file.get()};
}

}  // namespace far
