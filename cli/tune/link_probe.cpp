#include "cli/tune/link_probe.h"

#include <cstring>
#include <memory>
#include <sstream>

#include "base/clock.h"
#include "base/error.h"
#include "policies/tuning/trials.h"

namespace far::cli::link_probe {
namespace {

constexpr std::size_t kMostMisses = 128;

std::size_t line_size(std::size_t bits) { return kPageSize << bits; }
std::size_t section_size(std::size_t bits) {
  return std::max(16 * line_size(bits), kib(512).count);
}
/// Each is different, which is how a block finds its section.
std::size_t block_size(std::size_t bits) { return 32 * line_size(bits) + kChunkSize; }

double time_misses(std::size_t bits) {
  const std::size_t size = block_size(bits);
  const std::unique_ptr<void, decltype(&std::free)> block(std::aligned_alloc(kChunkSize, size),
                                                          std::free);
  if (!block) throw Error("cannot allocate {} bytes", size);
  std::memset(block.get(), 1, size);
  std::vector<double> seconds;
  for (std::size_t at = 0; at < size - section_size(bits) && seconds.size() < kMostMisses;
       at += line_size(bits)) {
    const Instant start = Clock::now();
    [[maybe_unused]] const char first = static_cast<volatile char*>(block.get())[at];
    seconds.push_back(std::chrono::duration<double>(Clock::now() - start).count());
  }
  return tuning::median(seconds);
}

}  // namespace

std::string config() {
  std::string sections;
  std::size_t budget = mib(4).count;
  for (std::size_t bits = 0; bits < tuning::kLineSizes; ++bits) {
    budget += section_size(bits);
    sections += fmt::format(
        "[[section]]\nname = \"{0}\"\nline = {0}\nsize = {1}\nreplace = \"fifo\"\n"
        "prefetch = \"none\"\nmatch = {{ min_size = {2}, max_size = {2} }}\n",
        line_size(bits), section_size(bits), block_size(bits));
  }
  return fmt::format("local = {}\n{}", budget, sections);
}

int run() {
  for (std::size_t bits = 0; bits < tuning::kLineSizes; ++bits)
    fmt::print("{}\n", time_misses(bits));
  return 0;
}

tuning::LinkCosts parse(const std::string& output) {
  std::istringstream figures(output);
  tuning::LinkCosts link;
  for (double& seconds : link.miss) figures >> seconds;
  if (!figures) throw Error("the link could not be measured");
  // More data cannot come sooner, so a figure above the next is noise.
  for (std::size_t bits = tuning::kLineSizes - 1; bits > 0; --bits) {
    link.miss[bits - 1] = std::min(link.miss[bits - 1], link.miss[bits]);
  }
  return link;
}

}  // namespace far::cli::link_probe
