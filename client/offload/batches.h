#pragma once

#include <functional>
#include <vector>

#include "proto/offload_job.h"

/// Divides a scan among the nodes that hold its pages.
namespace far::offload {

/// Bit N stands for the Nth node of one call.
using NodeSet = std::uint64_t;

/// What one run of a sandbox does.
struct Batch {
  unsigned node = 0;
  std::vector<Slice> slices;
  /// In order, and each once.
  std::vector<PageNumber> pages;
};

/// Each run costs a process, and a larger one leaves the CPU's cache.
inline constexpr Pages kBatchPages = to_pages(mib(16));

/// Every iteration whose pages all lie on some node is in exactly one slice, and the batches are in
/// the order of their first. With `in_order`, each has one slice. span_of() must accept each
/// stream.
std::vector<Batch> divide(std::span<const Stream> streams, std::uint64_t count, bool in_order,
                          const std::function<NodeSet(PageNumber)>& nodes_of);

/// Nothing unless a node's reply has an outcome for each slice of the batch, up to one that ends
/// the loop. They refer to `reply`.
std::optional<std::vector<ParsedOutcome>> parse_reply(const Shape& shape, const Batch& batch,
                                                      std::span<const std::byte> reply);

}  // namespace far::offload
