#pragma once

#include <array>
#include <optional>
#include <vector>

#include "client/store/io/reader.h"
#include "client/store/slots/line_codec.h"

namespace far::store {

/// Fetches short lines and checks them. It asks once, and only a copy that should answer at once.
/// Waiting, trying again and repair are left to the Reader, when the caller fetches the page.
class LineReader {
 public:
  LineReader(SlabTable& slabs, NodeSet& nodes, const WriteBuffer& buffer, LineCodec& codec,
             Reader& reader);

  /// The state must have links, and every `bytes` be null. The result comes from the Reader.
  void fetch(std::uint32_t tag, std::span<LineRead> lines, Bytes line, std::byte* target,
             transport::Operation operation);
  void on_completion(RequestTag request_tag, bool ok);
  bool has_demands() const { return demands_ > 0; }

 private:
  /// Stands for the write buffer.
  static constexpr NodeIndex kNoNode = kMostNodes;

  /// Where one line comes from.
  struct Route {
    /// In the caller's list.
    std::uint16_t line;
    NodeIndex node;
    CopyIndex copy;
  };
  /// A tag that had yet to reach the node when its line was asked for.
  struct BufferedTag {
    std::size_t position;
    std::array<std::byte, kTagSize> bytes;
  };
  /// The target holds the lines in the order of `routes`, and then their tags.
  struct Fetch {
    std::byte* line_at(std::size_t position) const { return target + position * line.count; }
    std::byte* tag_at(std::size_t position) const {
      return line_at(lines.size()) + position * kTagSize;
    }

    std::span<LineRead> lines;
    Bytes line;
    std::byte* target = nullptr;
    std::size_t requests = 0;
    /// Those of one node are adjacent.
    std::vector<Route> routes;
    std::vector<BufferedTag> buffered_tags;
  };
  /// The copy that one fetch reads of a slab.
  struct Choice {
    SlabIndex slab;
    NodeIndex node;
    CopyIndex copy;
  };
  /// Positions in a fetch's routes.
  struct Run {
    std::size_t first;
    std::size_t end;
  };

  void route(Fetch& fetch);
  Choice choose(const Slab& slab, std::optional<NodeIndex> awake) const;
  void copy_from_buffer(Fetch& fetch, Run run);
  void ask(std::uint32_t tag, Run run, transport::Operation operation);
  void end_request(const Fetch& fetch, Run run);
  std::span<LineCodec::Line> list(const Fetch& fetch, Run run);
  void check(Fetch& fetch, Run run);
  bool should_be_good(Slot slot) const;

  SlabTable& slabs_;
  NodeSet& nodes_;
  const WriteBuffer& buffer_;
  LineCodec& codec_;
  Reader& reader_;
  std::vector<Fetch> fetches_;
  std::size_t demands_ = 0;
  std::array<transport::Line, PageStore::kMostLines> asked_{};
  std::array<LineCodec::Line, PageStore::kMostLines> listed_{};
};

}  // namespace far::store
