#include "base/userfault.h"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include <cstdio>
#include <string_view>

namespace far {
namespace {

// Debian 12's headers are older than these parts of the kernel's interface.
struct MoveRequest {
  std::uint64_t target, source, length, mode;
  std::int64_t moved;
};
struct PoisonRequest {
  uffdio_range range;
  std::uint64_t mode;
  std::int64_t updated;
};
constexpr unsigned long kMove = _IOWR(UFFDIO, 0x05, MoveRequest);
constexpr unsigned long kPoison = _IOWR(UFFDIO, 0x08, PoisonRequest);
constexpr std::uint64_t kFeaturePoison = 1U << 14U;
constexpr std::uint64_t kFeatureMove = 1U << 16U;
constexpr std::uint64_t kEventFeatures = UFFD_FEATURE_EVENT_FORK | UFFD_FEATURE_EVENT_REMAP |
                                         UFFD_FEATURE_EVENT_REMOVE | UFFD_FEATURE_EVENT_UNMAP |
                                         UFFD_FEATURE_THREAD_ID;
constexpr PageRange kAnywhere = PageRange::of(PageNumber{256}, Pages{1});

static_assert(sizeof(UserfaultMessage) == sizeof(uffd_msg));

uffdio_range kernel_range(PageRange range) { return {range.first.address(), range.length()}; }

Progress progress_of(Status status, std::int64_t bytes_done) {
  // The kernel reports any partial success as EAGAIN; the real cause comes with the next call.
  if (bytes_done > 0) return {to_pages(Bytes{static_cast<std::uint64_t>(bytes_done)}), {}};
  return {{}, status};
}

}  // namespace

Result<Fd> Userfault::open_device() {
  return Fd::of_call(::open("/dev/userfaultfd", O_RDWR | O_CLOEXEC));
}

Result<Userfault> Userfault::create(const Fd& device) {
  const int made = ::ioctl(device.get(), USERFAULTFD_IOC_NEW, O_CLOEXEC | O_NONBLOCK);
  return Fd::of_call(made).as<Userfault>();
}

Status Userfault::probe() {
  auto device = open_device();
  if (!device.ok()) return device.status();
  auto trial = create(*device);
  return trial.ok() ? trial->handshake(Events::all) : trial.status();
}

Status Userfault::probe_unprivileged() {
  auto fd = Fd::of_call(::syscall(SYS_userfaultfd, O_CLOEXEC | UFFD_USER_MODE_ONLY));
  return fd.ok() ? Userfault(std::move(*fd)).handshake(Events::none) : fd.status();
}

bool Userfault::kernel_is_too_old() { return probe_unprivileged().code == EINVAL; }

bool Userfault::is_userfault(const Fd& fd) {
  std::array<char, 64> path{};
  std::array<char, 64> target{};
  std::snprintf(path.data(), path.size(), "/proc/self/fd/%d", fd.get());
  return ::readlink(path.data(), target.data(), target.size() - 1) > 0 &&
         std::string_view(target.data()) == "anon_inode:[userfaultfd]";
}

Status Userfault::handshake(Events events) const {
  uffdio_api request{.api = UFFD_API, .features = kFeatureMove | kFeaturePoison};
  if (events == Events::forks) request.features |= UFFD_FEATURE_EVENT_FORK;
  if (events == Events::all) request.features |= kEventFeatures;
  return Status::of_call(::ioctl(fd_.get(), UFFDIO_API, &request));
}

Status Userfault::watch(PageRange range, Mode mode) const {
  // Nothing is ever write-protected, so that mode registers a range without trapping anything.
  uffdio_register request{
      .range = kernel_range(range),
      .mode = mode == Mode::paged ? UFFDIO_REGISTER_MODE_MISSING : UFFDIO_REGISTER_MODE_WP};
  return Status::of_call(::ioctl(fd_.get(), UFFDIO_REGISTER, &request));
}

Status Userfault::unwatch(PageRange range) const {
  uffdio_range request = kernel_range(range);
  return Status::of_call(::ioctl(fd_.get(), UFFDIO_UNREGISTER, &request));
}

Result<std::size_t> Userfault::read(std::span<UserfaultMessage> messages) const {
  // The program shares this open file, and could clear O_NONBLOCK.
  const iovec buffer{messages.data(), messages.size_bytes()};
  ssize_t size = ::preadv2(fd_.get(), &buffer, 1, -1, RWF_NOWAIT);
  if (size < 0 && errno == EOPNOTSUPP) {
    // Linux has no RWF_NOWAIT here before 6.10, nor for a forked child's userfaultfd.
    ::fcntl(fd_.get(), F_SETFL, O_NONBLOCK);
    size = ::readv(fd_.get(), &buffer, 1);
  }
  if (size >= 0) return static_cast<std::size_t>(size) / sizeof(UserfaultMessage);
  if (errno == EAGAIN) return std::size_t{0};
  return Status::from_errno();
}

bool Userfault::has_unread() const {
  pollfd watched{.fd = fd_.get(), .events = POLLIN};
  return ::poll(&watched, 1, 0) > 0 && (watched.revents & POLLIN) != 0;
}

Progress Userfault::copy(PageRange target, const std::byte* source, Waiters waiters) const {
  uffdio_copy request{.dst = target.first.address(),
                      .src = reinterpret_cast<std::uintptr_t>(source),
                      .len = target.length(),
                      .mode = waiters == Waiters::stay ? UFFDIO_COPY_MODE_DONTWAKE : 0};
  const Status status = Status::of_call(::ioctl(fd_.get(), UFFDIO_COPY, &request));
  return progress_of(status, request.copy);
}

Progress Userfault::move(PageRange source, PageNumber target) const {
  MoveRequest request{
      .target = target.address(), .source = source.first.address(), .length = source.length()};
  const Status status = Status::of_call(::ioctl(fd_.get(), kMove, &request));
  return progress_of(status, request.moved);
}

Status Userfault::poison(PageNumber page) const {
  PoisonRequest request{.range = kernel_range(PageRange::of(page, Pages{1}))};
  return Status::of_call(::ioctl(fd_.get(), kPoison, &request));
}

Status Userfault::wake(PageRange range) const {
  uffdio_range request = kernel_range(range);
  return Status::of_call(::ioctl(fd_.get(), UFFDIO_WAKE, &request));
}

Status Userfault::check_registered(PageRange range) const {
  // This call is not for anonymous memory, which the kernel says only once it has found the
  // mapping.
  uffdio_continue request{.range = kernel_range(range)};
  const Status status = Status::of_call(::ioctl(fd_.get(), UFFDIO_CONTINUE, &request));
  if (status.ok()) return {EEXIST};
  return status.code == EINVAL ? Status{} : status;
}

bool Userfault::is_in_use() const { return wake(kAnywhere).ok() && check_quiet().code != ESRCH; }

Status Userfault::check_quiet() const {
  // Lifting write protection that was never set does nothing, but meets the same checks as a copy.
  uffdio_writeprotect request{.range = kernel_range(kAnywhere),
                              .mode = UFFDIO_WRITEPROTECT_MODE_DONTWAKE};
  const Status status = Status::of_call(::ioctl(fd_.get(), UFFDIO_WRITEPROTECT, &request));
  return status.code == EAGAIN || status.code == ESRCH ? status : Status{};
}

}  // namespace far
