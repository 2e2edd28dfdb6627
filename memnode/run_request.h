#pragma once

#include <vector>

#include "proto/node.pb.h"
#include "proto/offload_job.h"

namespace far::memnode {

/// The fields of bytes in a request, checked against each other and against every limit.
struct RunRequest {
  /// Throws Refusal.
  explicit RunRequest(const v1::RunRequest& message);

  offload::Job job;
  std::vector<offload::Slice> slices;
  std::vector<offload::StoredPage> pages;
  /// The same pages.
  std::vector<PageRange> ranges;
  /// Of the file that holds them.
  Pages file_size;
};

}  // namespace far::memnode
