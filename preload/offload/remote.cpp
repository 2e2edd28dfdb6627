#include "preload/offload/remote.h"

#include <sys/mman.h>
#include <xmmintrin.h>

#include <new>

#include "base/smaps.h"
#include "preload/attach/dial.h"
#include "preload/heap/tracker.h"
#include "preload/kernel.h"
#include "preload/proc_file.h"
#include "proto/shim_content.h"

namespace far::shim::offloading {
namespace {

/// Longer than fard waits for a node.
constexpr int kTimeoutSeconds = 70;

struct Messages {
  OffloadRequest request;
  OffloadPlan plan;
  OffloadResult result;
  std::array<std::byte, sizeof(Header) + kMostContent> packet;
};

bool keep_sandbox_range_empty() {
  static constinit std::atomic<bool> is_reserved = false;
  std::byte* start = kernel::pointer_to(offload::kSandboxRange.first);
  if (!is_reserved &&
      kernel::mmap(start, offload::kSandboxRange.length(), PROT_NONE,
                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE, -1,
                   0) == start) {
    is_reserved = true;
  }
  return is_reserved;
}

std::span<const std::byte> receive(const UnixSocket& socket, Messages& messages) {
  return std::span(messages.packet).first(socket.receive(messages.packet)->size);
}

bool send_presence(const UnixSocket& socket, const OffloadPlan& plan) {
  const Presence presence;
  const Scratch scratch(plan.pages.count / 8 + 1);
  std::span<std::byte> bits = scratch.bytes();
  std::size_t next = 0;
  // The loop is to fault where it would have.
  ProcFile maps("/proc/thread-self/maps");
  SmapsArea area;
  const auto is_readable = [&](PageNumber page) {
    for (std::optional<std::string_view> line; area.range.end <= page && (line = maps.next_line());)
      area.read(*line);
    return area.is_readable && area.range.contains(page);
  };
  for (const PageRange range : std::span(plan.ranges).first(plan.range_count)) {
    PageNumber page = range.first;
    const auto note = [&](bool is_missing) {
      bits[next / 8] |= std::byte{is_missing && is_readable(page)} << next % 8;
      ++page;
      ++next;
    };
    if (bits.empty() || !presence.for_each(range, note)) return false;
  }
  for (bits = bits.first((next + 7) / 8); !bits.empty();) {
    const std::size_t size = std::min(bits.size(), kMostContent);
    if (!send_content(socket.fd().get(), bits.first(size)).ok()) return false;
    bits = bits.subspan(size);
  }
  return true;
}

}  // namespace

Scratch::Scratch(std::size_t size) {
  if (std::byte* start =
          size > 0 ? kernel::map_local(to_bytes(to_pages(Bytes{size})).count) : nullptr)
    bytes_ = {start, size};
}

Scratch::~Scratch() {
  if (!bytes_.empty()) kernel::munmap(bytes_.data(), bytes_.size());
}

Presence::Presence() : file_(::open("/proc/thread-self/pagemap", O_RDONLY | O_CLOEXEC)) {}

std::span<const std::uint64_t> Presence::read(PageRange range) const {
  const std::span<std::byte> room = buffer_.bytes();
  const std::size_t wanted =
      std::min<std::uint64_t>(room.size(), range.size().count * sizeof(std::uint64_t));
  const ssize_t size = ::pread(file_.get(), room.data(), wanted,
                               static_cast<off_t>(range.first.index * sizeof(std::uint64_t)));
  return {reinterpret_cast<const std::uint64_t*>(room.data()),
          std::max<ssize_t>(size, 0) / sizeof(std::uint64_t)};
}

void ask_fard(const offload::Kernel& kernel, const offload::Call& call, std::uint64_t count,
              Pages most_pages, Answer& answer) {
  const Scratch scratch(sizeof(Messages));
  if (scratch.bytes().empty() || !keep_sandbox_range_empty()) return;
  auto& messages = *new (scratch.bytes().data()) Messages;
  OffloadRequest& request = messages.request;
  request.token = tracker::own_token();
  request.job = {
      .mxcsr = _mm_getcsr(), .shape = kernel.shape, .values = call.values, .steps = call.steps};
  request.count = count;
  request.streams = call.streams;
  request.most_pages = most_pages;
  request.image_size = kernel.image_size;
  std::memcpy(request.image.data(), kernel.image, kernel.image_size);

  Result<UnixSocket> socket = dial_for_request(kTimeoutSeconds);
  if (!socket.ok() || !socket->send(encode(request)).ok() ||
      !decode(receive(*socket, messages), messages.plan))
    return;
  if (messages.plan.range_count == 0) {
    answer.pages = messages.plan.pages;
    return;
  }
  if (!send_presence(*socket, messages.plan) ||
      !decode(receive(*socket, messages), messages.result))
    return;
  Scratch outcomes(messages.result.size.count);
  if (outcomes.bytes().size() != messages.result.size.count) return;
  for (std::span<std::byte> rest = outcomes.bytes(); !rest.empty();) {
    const std::span<const std::byte> bytes = content_of(receive(*socket, messages));
    if (bytes.empty() || bytes.size() > rest.size()) return;
    std::memcpy(rest.data(), bytes.data(), bytes.size());
    rest = rest.subspan(bytes.size());
  }
  answer.pages = messages.plan.pages;
  answer.has_run = true;
  answer.gap = messages.result.gap;
  answer.outcomes = std::move(outcomes);
}

}  // namespace far::shim::offloading
