#include "client/offload/batches.h"

#include <bit>

namespace far::offload {
namespace {

/// How many iterations, from one that reads `span`, surely read just the same pages.
std::uint64_t count_staying(const Stream& stream, ByteRange span) {
  const PageRange pages = pages_of(span);
  if (pages.size() > Pages{1}) return 1;
  const std::uint64_t room = stream.step > 0 ? pages.end.address() - span.address - span.size
                                             : span.address - pages.first.address();
  const auto step = static_cast<std::uint64_t>(stream.step);
  return room / (stream.step > 0 ? step : -step) + 1;
}

class Divider {
 public:
  explicit Divider(bool in_order) : in_order_(in_order) {}

  void add(Slice slice, NodeSet nodes, std::span<const PageRange> ranges) {
    Batch& batch = batch_for(slice, nodes);
    if (continues(batch, slice)) {
      batch.slices.back().count += slice.count;
    } else {
      batch.slices.push_back(slice);
    }
    for (const PageRange range : ranges) {
      for (PageNumber page = range.first; page < range.end; ++page) {
        // Most repeats are among the last few, and finish() drops the rest.
        const auto recent =
            std::span(batch.pages).last(std::min(batch.pages.size(), 2 * ranges.size()));
        if (std::ranges::count(recent, page) > 0) continue;
        batch.pages.push_back(page);
        ++load_[batch.node];
      }
    }
  }

  std::vector<Batch> finish() {
    for (Batch& batch : batches_) {
      std::ranges::sort(batch.pages);
      batch.pages.erase(std::ranges::unique(batch.pages).begin(), batch.pages.end());
    }
    return std::move(batches_);
  }

 private:
  static bool continues(const Batch& batch, Slice slice) {
    return !batch.slices.empty() &&
           batch.slices.back().first + batch.slices.back().count == slice.first;
  }

  /// Null if the node's latest one cannot take the slice.
  Batch* open_batch(unsigned node, Slice slice) {
    if (latest_[node] == 0) return nullptr;
    Batch& batch = batches_[latest_[node] - 1];
    const bool is_full =
        batch.pages.size() >= kBatchPages.count || batch.slices.size() >= kMostSlices;
    return is_full || (in_order_ && !continues(batch, slice)) ? nullptr : &batch;
  }

  Batch& batch_for(Slice slice, NodeSet nodes) {
    if (Batch* same = (nodes >> node_ & 1U) != 0 ? open_batch(node_, slice) : nullptr) return *same;
    node_ = std::countr_zero(nodes);
    for (; nodes != 0; nodes &= nodes - 1) {
      if (load_[std::countr_zero(nodes)] < load_[node_]) node_ = std::countr_zero(nodes);
    }
    if (Batch* open = open_batch(node_, slice)) return *open;
    latest_[node_] = batches_.size() + 1;
    return batches_.emplace_back(Batch{.node = node_});
  }

  bool in_order_;
  std::vector<Batch> batches_;
  unsigned node_ = 0;
  /// By node: one more than the place of its latest batch, and the pages that it has been given.
  std::array<std::size_t, 64> latest_{};
  std::array<std::size_t, 64> load_{};
};

}  // namespace

std::vector<Batch> divide(std::span<const Stream> streams, std::uint64_t count, bool in_order,
                          const std::function<NodeSet(PageNumber)>& nodes_of) {
  Divider divider(in_order);
  std::vector<PageRange> ranges;
  for (Slice next; next.first < count; next.first += next.count) {
    next.count = count - next.first;
    NodeSet nodes = ~NodeSet{};
    ranges.clear();
    for (const Stream& stream : streams) {
      if (stream.step == 0) continue;
      const ByteRange span = span_of(stream, {next.first, 1}).value();
      next.count = std::min(next.count, count_staying(stream, span));
      const PageRange pages = ranges.emplace_back(pages_of(span));
      for (PageNumber page = pages.first; page < pages.end; ++page) nodes &= nodes_of(page);
    }
    if (nodes != 0 && !ranges.empty()) divider.add(next, nodes, ranges);
  }
  return divider.finish();
}

std::optional<std::vector<ParsedOutcome>> parse_reply(const Shape& shape, const Batch& batch,
                                                      std::span<const std::byte> reply) {
  std::vector<ParsedOutcome> outcomes;
  for (const Slice slice : batch.slices) {
    const std::optional<ParsedOutcome> next = ParsedOutcome::take(shape, reply);
    if (!next || next->slice.first != slice.first || next->slice.count != slice.count)
      return std::nullopt;
    outcomes.push_back(*next);
    if (next->done < slice.count) break;
  }
  return reply.empty() ? std::optional(std::move(outcomes)) : std::nullopt;
}

}  // namespace far::offload
