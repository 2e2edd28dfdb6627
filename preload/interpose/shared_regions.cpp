// The calls of far.h for shared regions.

#include <sys/mman.h>

#include "preload/attach/dial.h"
#include "preload/heap/rules.h"
#include "preload/heap/tracker.h"
#include "preload/interpose/lifecycle.h"
#include "preload/kernel.h"
#include "preload/layout_lock.h"
#include "preload/thread_role.h"
#include "proto/region_connection.h"

#pragma GCC visibility push(default)
#include "preload/include/far.h"
#pragma GCC visibility pop

namespace far::shim {
namespace {

static_assert(FAR_LONGEST_SHARE_NAME == shared::kLongestName);

/// Zero, or an error number.
int set_name(RegionRequest& request, const char* name) {
  if (name == nullptr || *name == '\0') return EINVAL;
  return request.name.assign(name) ? 0 : ENAMETOOLONG;
}

/// Repeats `attempt` while fard is busy or restarts. Both give zero or an error number.
template <typename Attempt>
int persist(Attempt attempt) {
  constexpr int kTimeoutSeconds = 30;
  constexpr long kPauseUs = 20'000;
  const std::int64_t deadline = kernel::now_ms() + settings().wait_seconds * 1000;
  for (;; kernel::sleep_us(kPauseUs)) {
    Result<UnixSocket> socket = dial_for_request(kTimeoutSeconds);
    const bool may_return = stage == Stage::attached;
    const int error = socket.ok() ? attempt(*socket) : may_return ? ECONNRESET : ENOTCONN;
    if ((error != ECONNRESET && error != EAGAIN) || kernel::now_ms() >= deadline) return error;
  }
}

/// The mapping stays closed until its slots are in place, or a fault would bring zeros.
int map(const RegionReply& offer, std::byte*& start) {
  const std::size_t length = to_bytes(to_pages(offer.size)).count;
  const std::uint32_t section = rules::section_for(offer.size.count);
  const LayoutLock lock;
  start = kernel::map_aligned(length, kChunkSize, PROT_NONE, MAP_NORESERVE);
  if (start == nullptr) return ENOMEM;
  const PageRange range = kernel::pages_of(start, length);
  if (tracker::map_region(range, section, offer.ticket) &&
      kernel::mprotect(start, length, PROT_READ | PROT_WRITE) == 0) {
    return 0;
  }
  kernel::munmap(start, length);
  tracker::on_unmapped(range);
  return ENOMEM;
}

int open_region(const char* name, std::byte*& start, std::size_t& size) {
  const kernel::ErrnoGuard keep_errno;
  const NoCancellation no_cancellation;
  RegionRequest request{.action = RegionRequest::Action::open};
  if (const int error = set_name(request, name)) return error;
  attach_now();
  if (stage != Stage::attached || this_process().channel == nullptr) return ENOTCONN;
  request.token = tracker::own_token();
  return persist([&](const UnixSocket& socket) {
    const RegionReply reply = ask_about_region(socket.fd().get(), request);
    if (reply.error != 0) return reply.error;
    size = reply.size.count;
    const int error = map(reply, start);
    return error != 0 && socket.hung_up() ? ECONNRESET : error;
  });
}

}  // namespace
}  // namespace far::shim

using namespace far::shim;

void* far_share_open(const char* name, std::size_t* size) {
  std::byte* start = nullptr;
  std::size_t found = 0;
  if (const int error = open_region(name, start, found)) {
    errno = error;
    return nullptr;
  }
  if (size != nullptr) *size = found;
  return start;
}

int far_share_create(const char* name, std::size_t size, const char* hosts, const char* users) {
  const far::kernel::ErrnoGuard keep_errno;
  const NoCancellation no_cancellation;
  RegionRequest request{.action = RegionRequest::Action::put, .size = far::Bytes{size}};
  if (const int error = set_name(request, name)) return -error;
  if (!request.hosts.assign(hosts == nullptr ? "" : hosts) ||
      !request.users.assign(users == nullptr ? "" : users)) {
    return -E2BIG;
  }
  ensure_started();
  far::Fd writer;
  const int error = persist([&](const far::UnixSocket& socket) {
    if (const int refusal = ask_about_region(socket.fd().get(), request).error) return refusal;
    far::Result<far::Fd> kept = socket.fd().duplicate();
    writer = std::move(*kept);
    return kept.status().code;
  });
  return error != 0 ? -error : writer.release();
}

int far_share_write(int writer, const void* bytes, std::size_t size) {
  const far::kernel::ErrnoGuard keep_errno;
  return -send_region_content(writer, {static_cast<const std::byte*>(bytes), size}).error;
}

int far_share_seal(int writer) {
  const far::kernel::ErrnoGuard keep_errno;
  const far::Fd owned(writer);
  return -ask_about_region(writer, RegionSeal{}).error;
}
