#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "policies/replace/line.h"

namespace far {

/// A ring of lines, oldest first, linked through a LineTable. All zeros is an empty one.
struct LineQueue {
  LineId oldest = 0;
  std::uint32_t length = 0;

  bool empty() const { return length == 0; }
  std::optional<LineId> front() const { return empty() ? std::nullopt : std::optional(oldest); }
};

/// A `State` for each line, which is in at most one queue. It allocates only for a LineId higher
/// than any before.
template <typename State>
class LineTable {
 public:
  bool holds(LineId line) const { return line < nodes_.size() && nodes_[line].next != kNowhere; }
  State& operator[](LineId line) { return nodes_[line].state; }
  const State& operator[](LineId line) const { return nodes_[line].state; }
  LineId after(LineId line) const { return nodes_[line].next; }
  LineId newest(const LineQueue& queue) const { return nodes_[queue.oldest].previous; }

  void push(LineQueue& queue, LineId line, State state) {
    if (line >= nodes_.size()) nodes_.resize(std::size_t{line} + 1);
    if (queue.length++ == 0) {
      queue.oldest = line;
      nodes_[line] = {line, line, state};
      return;
    }
    const LineId last = newest(queue);
    nodes_[line] = {last, queue.oldest, state};
    nodes_[last].next = line;
    nodes_[queue.oldest].previous = line;
  }

  State remove(LineQueue& queue, LineId line) {
    Node& node = nodes_[line];
    nodes_[node.previous].next = node.next;
    nodes_[node.next].previous = node.previous;
    if (queue.oldest == line) queue.oldest = node.next;
    --queue.length;
    node.next = kNowhere;
    return node.state;
  }

  /// Makes the oldest line the newest.
  void rotate(LineQueue& queue) const { queue.oldest = after(queue.oldest); }

 private:
  static constexpr LineId kNowhere = UINT32_MAX;

  struct Node {
    LineId previous = kNowhere;
    LineId next = kNowhere;
    [[no_unique_address]] State state{};
  };

  std::vector<Node> nodes_;
};

}  // namespace far
