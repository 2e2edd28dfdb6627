#include "base/mapping.h"

#include <sys/mman.h>

#include "base/error.h"
#include "base/text.h"

namespace far {

Mapping::Mapping(Bytes size, int protection, int flags, int file) {
  void* start = ::mmap(nullptr, size.count, protection, flags | MAP_NORESERVE, file, 0);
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

Mapping Mapping::read_only(const Fd& file, Bytes size) {
  return {size, PROT_READ, MAP_SHARED, file.get()};
}

}  // namespace far
