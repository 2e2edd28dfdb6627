#pragma once

#include <filesystem>
#include <functional>

#include "base/clock.h"
#include "base/fd.h"
#include "proto/offload_job.h"

namespace far::memnode {

/// One job, checked, and with its pages in the clear.
struct SandboxJob {
  offload::Job job;
  std::string_view image;
  std::span<const offload::Slice> slices;
  /// The file has their pages, as place_in_file() says. The job sees no others.
  std::span<const PageRange> ranges;
  const Fd* pages = nullptr;
};

/// Runs it in a new process of `program`, and returns its outcomes. Throws Refusal if that fails,
/// takes longer than `limit`, or is no longer `wanted`.
std::string run_in_sandbox(const std::filesystem::path& program, const SandboxJob& job,
                           Duration limit, const std::function<bool()>& wanted);

}  // namespace far::memnode
