#include "transport/tcp/line_gatherer.h"

#include <algorithm>

namespace far::transport::tcp {
namespace {

using frames::kTagSize;
using frames::Verdict;

constexpr std::size_t kCacheLine = 64;
/// In lines. Nearly each misses the cache and the TLB, so several must be on their way at once.
constexpr std::size_t kLookAhead = 8;
/// The CPU follows a longer line by itself.
constexpr std::size_t kLongestPrefetch = 512;

struct Source {
  const std::byte* line;
  const std::byte* tag;
};

std::size_t count_of(std::span<const std::byte> request) {
  return frames::load<frames::Request>(request).ranges;
}

Verdict locate(std::span<const std::byte> request, const Slabs& slabs, std::span<Source> sources) {
  const std::size_t size = frames::line_size_of(request);
  for (std::size_t index = 0; index < sources.size(); ++index) {
    const frames::Line line = frames::line_at(request, index);
    const auto slab = slabs.find(line.slab);
    if (slab == slabs.end()) return Verdict::unknown_slab;
    const std::span<const std::byte> memory = slab->second;
    if (line.offset + size > memory.size() || line.tag_offset + kTagSize > memory.size()) {
      return Verdict::out_of_range;
    }
    sources[index] = {&memory[line.offset], &memory[line.tag_offset]};
  }
  return Verdict::accepted;
}

void pack(std::span<const Source> sources, std::size_t size, std::byte* lines) {
  std::byte* tags = lines + sources.size() * size;
  for (std::size_t ahead = 0; ahead < sources.size() + kLookAhead; ++ahead) {
    if (ahead < sources.size()) {
      for (std::size_t at = 0; at < std::min(size, kLongestPrefetch); at += kCacheLine) {
        __builtin_prefetch(sources[ahead].line + at);
      }
      __builtin_prefetch(sources[ahead].tag);
    }
    if (ahead < kLookAhead) continue;
    const std::size_t index = ahead - kLookAhead;
    std::memcpy(lines + index * size, sources[index].line, size);
    std::memcpy(tags + index * kTagSize, sources[index].tag, kTagSize);
  }
}

}  // namespace

bool LineGatherer::has_room_for(std::span<const std::byte> request) const {
  return used_ + count_of(request) * (frames::line_size_of(request) + kTagSize) <= sizeof(Buffer);
}

LineGatherer::Gathered LineGatherer::gather(std::span<const std::byte> request,
                                            const Slabs& slabs) {
  std::array<Source, frames::kMostLines> room;
  const std::span sources = std::span(room).first(count_of(request));
  if (const Verdict verdict = locate(request, slabs, sources); verdict != Verdict::accepted) {
    return {verdict};
  }
  if (!buffer_) buffer_ = std::make_unique_for_overwrite<Buffer>();
  const std::size_t size = frames::line_size_of(request);
  const auto bytes = std::span(buffer_->bytes).subspan(used_, sources.size() * (size + kTagSize));
  pack(sources, size, bytes.data());
  used_ += bytes.size();
  return {Verdict::accepted, bytes};
}

}  // namespace far::transport::tcp
