// The two parts of the slow link that no standard tool provides: its delay, and its measurement.

#include <algorithm>
#include <array>
#include <thread>
#include <vector>

#include "base/error.h"
#include "bench/kit/connection.h"
#include "bench/kit/report.h"
#include "bench/link/delay.h"

namespace far::bench {
namespace {

constexpr std::uint64_t kPings = 500;
constexpr std::uint64_t kBlock = mib(1).count;
constexpr std::uint64_t kBlocksInSlice = 16;

void receive(const Connection& connection, std::span<std::byte> buffer, Wait wait) {
  if (!connection.receive(buffer, wait)) throw Error("the probe's connection closed");
}

/// Both ends poll, as fard and a node do.
void round_trip(const Options& options) {
  const auto ends = Connection::pair(options.node);
  const std::jthread echo([&] {
    std::array<std::byte, 1> byte{};
    for (std::uint64_t ping = 0; ping < kPings; ++ping) {
      receive(ends.second, byte, Wait::yield);
      ends.second.send(byte);
    }
  });
  Latencies latencies;
  std::array<std::byte, 1> byte{};
  for (std::uint64_t ping = 0; ping < kPings; ++ping) {
    const Instant start = Clock::now();
    ends.first.send(byte);
    receive(ends.first, byte, Wait::yield);
    latencies.record(Clock::now() - start);
  }
  Report().percentiles(latencies).print();
}

/// The median of several slices, which leaves out TCP's start and the odd stall.
double bytes_per_second(const Connection& from, const Connection& to, Bytes size) {
  const std::uint64_t slices = std::max<std::uint64_t>(size.count / (kBlocksInSlice * kBlock), 1);
  const std::jthread sender([&] {
    const std::vector<std::byte> block(kBlock);
    for (std::uint64_t sent = 0; sent < slices * kBlocksInSlice; ++sent) from.send(block);
  });
  std::vector<std::byte> block(kBlock);
  const auto step = [&] { receive(to, block, Wait::sleep); };
  std::vector<double> rates(slices);
  for (double& rate : rates) {
    rate = repeat({kBlocksInSlice, Duration::max()}, step).steps_per_second() * kBlock;
  }
  std::ranges::sort(rates);
  return rates[slices / 2];
}

void rates(const Options& options) {
  const auto [host, node] = Connection::pair(options.node);
  Report()
      .number("from_node", bytes_per_second(node, host, options.size))
      .number("to_node", bytes_per_second(host, node, options.size))
      .print();
}

constexpr std::array kCommands{
    Command{"delay", "holds the packets of netfilter's queue 0", delay_packets},
    Command{"round-trip", "times a byte to the node's address and back", round_trip},
    Command{"rates", "bytes each second from the node's address, and to it", rates},
};

}  // namespace
}  // namespace far::bench

int main(int count, char** arguments) {
  return far::bench::run_command(count, arguments, far::bench::kCommands);
}
