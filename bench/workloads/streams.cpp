// Workloads that a prefetcher can follow. One step reads one whole page.

#include "bench/kit/access.h"
#include "bench/workloads/workloads.h"

namespace far::bench {
namespace {

constexpr std::uint64_t kStridePages = 7;
constexpr std::uint64_t kStepsForEachStray = 20;
constexpr std::uint64_t kInterleavedScans = 4;

void stride(const Options& options, bool backwards) {
  const Array array(options.size);
  const std::uint64_t pages = array.pages();
  Random random(1);
  std::uint64_t position = 0;
  std::uint64_t passes = 0;
  const auto step = [&] {
    if (random.below(kStepsForEachStray) == 0) return array.read_page(random.below(pages));
    array.read_page(backwards ? pages - 1 - position : position);
    position += kStridePages;
    // Each pass takes other pages, since those of one pass would fit in the budget.
    if (position >= pages) position = ++passes % kStridePages;
  };
  finish(options, measure(options, pages / kStridePages / 2, 2 * pages / kStridePages, step));
}

}  // namespace

void scan(const Options& options) {
  const Array array(options.size);
  finish(options, measure(options, array.pages(), 2 * array.pages(), Scanner(array)));
}

void rewrite(const Options& options) {
  const Array array(options.size);
  std::uint64_t done = 0;
  const auto step = [&] {
    array.rewrite_page(done % array.pages(), done / array.pages());
    ++done;
  };
  finish(options, measure(options, array.pages(), 2 * array.pages(), step));
}

void stride_forwards(const Options& options) { stride(options, false); }

void stride_backwards(const Options& options) { stride(options, true); }

void interleaved(const Options& options) {
  const Array array(options.size);
  const std::uint64_t length = array.pages() / kInterleavedScans;
  std::uint64_t done = 0;
  const auto step = [&] {
    array.read_page(done % kInterleavedScans * length + done / kInterleavedScans % length);
    ++done;
  };
  finish(options, measure(options, array.pages() / 16, array.pages() / 2, step));
}

}  // namespace far::bench
