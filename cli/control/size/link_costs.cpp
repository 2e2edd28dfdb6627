#include "cli/control/size/link_costs.h"

#include <sys/mman.h>

#include <cstring>
#include <memory>
#include <sstream>

#include "base/error.h"
#include "cli/installation.h"
#include "cli/nested_run.h"
#include "cli/process.h"

namespace far::cli::sizing {
namespace {

/// The least with which chunks travel as huge pages, as they do for most jobs.
constexpr Bytes kProbeBudget = mib(32);
constexpr std::size_t kPartPages = kProbeBudget.count / kPageSize;
constexpr std::size_t kMisses = 501;
/// Beyond the median of lone misses, each of a long series pays for an eviction and cold caches.
constexpr double kBesideMiss = 12e-6;

double seconds_since(Instant start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

bool is_far(char* page) {
  unsigned char flags = 0;
  return ::mincore(page, kPageSize, &flags) == 0 && flags % 2 == 0;
}

double time_each_page(volatile char* part) {
  const Instant start = Clock::now();
  for (std::size_t page = 0; page < kPartPages; ++page) static_cast<void>(part[page * kPageSize]);
  return seconds_since(start) / kPartPages;
}

double time_misses(char* part) {
  std::vector<double> seconds;
  // The squares make no stride that a prefetcher could follow.
  for (std::size_t step = 1; step < kPartPages && seconds.size() < kMisses; ++step) {
    char* page = part + step * step * 2654435761U % kPartPages * kPageSize;
    if (!is_far(page)) continue;
    const Instant start = Clock::now();
    static_cast<void>(*static_cast<volatile char*>(page));
    seconds.push_back(seconds_since(start));
  }
  if (seconds.size() < kMisses / 2) throw Error("the nodes take no pages; see far status");
  std::ranges::sort(seconds);
  return seconds[seconds.size() / 2];
}

}  // namespace

int run_probe() {
  constexpr std::size_t kParts = 4;
  const std::size_t part = kProbeBudget.count;
  const std::unique_ptr<char, decltype(&std::free)> block(
      static_cast<char*>(std::aligned_alloc(kChunkSize, kParts * part)), std::free);
  if (!block) throw Error("cannot allocate {} bytes", kParts * part);
  std::memset(block.get(), 1, kParts * part);
  // The first part pushes out changed pages, and the next two unchanged ones.
  const double exchanged = time_each_page(block.get());
  const double streamed =
      std::min(time_each_page(block.get() + part), time_each_page(block.get() + 2 * part));
  fmt::print("{} {} {}\n", time_misses(block.get()), streamed, std::max(exchanged - streamed, 0.0));
  return 0;
}

LinkCosts LinkCosts::assumed(int round_trip_us) {
  constexpr double kMissOnHost = 45e-6;
  constexpr double kPageOnWire = kPageSize * 8 / 10e9;
  // A stream runs this many pages ahead at most.
  constexpr double kPagesAhead = 3072;
  const double round_trip = round_trip_us * 1e-6;
  return {.miss = kMissOnHost + round_trip,
          .streamed = std::max(kPageOnWire / 0.9, round_trip / kPagesAhead),
          .written = kPageOnWire};
}

LinkCosts LinkCosts::measured(const std::string& socket, const shim::Hello& hello) {
  const process::Pipe output = process::Pipe::open();
  process::wait_for(process::fork_child([&] {
    ::dup2(output.writer.get(), STDOUT_FILENO);
    nested_run::clear_environment();
    const std::vector<std::string> words = nested_run::words(
        socket, hello,
        {"--local", std::to_string(kProbeBudget.count), "--min-heap=0", "--runahead=off"},
        {daemon_path("far-control"), std::string(kProbeArgument)});
    require(process::execute(words), "run " + words.front());
    return EXIT_FAILURE;
  }));
  std::istringstream figures(process::read_available(output.reader));
  LinkCosts costs;
  if (!(figures >> costs.miss >> costs.streamed >> costs.written)) {
    throw Error("cannot measure the link to the nodes; to do without, give --round-trip");
  }
  costs.miss += kBesideMiss;
  return costs;
}

}  // namespace far::cli::sizing
