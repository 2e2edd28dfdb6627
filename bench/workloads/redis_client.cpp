// Drives a Redis server, which is the program under test; this client runs natively.

#include <array>
#include <iterator>
#include <string>

#include "base/error.h"
#include "bench/kit/access.h"
#include "bench/kit/connection.h"
#include "bench/workloads/workloads.h"

namespace far::bench {
namespace {

constexpr std::size_t kValueSize = 1024;
constexpr std::uint64_t kPipeline = 16;

void append_value(std::string& text, std::uint64_t key) {
  std::array<std::uint64_t, kValueSize / sizeof(std::uint64_t)> words{};
  generate(words, key * words.size());
  text += "$1024\r\n";
  text.append(reinterpret_cast<const char*>(words.data()), kValueSize);
  text += "\r\n";
}

/// Every reply is known in advance, so it is compared and never parsed.
class Redis {
 public:
  explicit Redis(std::uint16_t port) : connection_(Connection::to_port(port)) {}

  void queue_set(std::uint64_t key) {
    fmt::format_to(std::back_inserter(requests_), "*3\r\n$3\r\nSET\r\n$10\r\n{:010}\r\n", key);
    append_value(requests_, key);
    expected_ += "+OK\r\n";
  }

  void queue_get(std::uint64_t key) {
    fmt::format_to(std::back_inserter(requests_), "*2\r\n$3\r\nGET\r\n$10\r\n{:010}\r\n", key);
    append_value(expected_, key);
  }

  /// Returns the time from sending the queued requests to having every reply.
  Duration exchange() {
    replies_.resize(expected_.size());
    const Instant start = Clock::now();
    connection_.send(std::as_bytes(std::span(requests_)));
    const bool whole =
        connection_.receive(std::as_writable_bytes(std::span(replies_)), Wait::sleep);
    const Duration latency = Clock::now() - start;
    if (!whole) throw Error("Redis closed the connection");
    if (replies_ != expected_) throw Error("Redis gave a wrong reply");
    requests_.clear();
    expected_.clear();
    return latency;
  }

 private:
  Connection connection_;
  std::string requests_;
  std::string expected_;
  std::string replies_;
};

Report read_values(Redis& redis, std::uint64_t keys, std::uint64_t depth, Limit limit,
                   Random& random) {
  const Zipf zipf(keys);
  Latencies latencies;
  Duration waited{};
  const Timing timing = repeat(limit, [&] {
    for (std::uint64_t queued = 0; queued < depth; ++queued) redis.queue_get(zipf.draw(random));
    const Duration latency = redis.exchange();
    latencies.record(latency);
    waited += latency;
  });
  // The client's own work would add the same to both sides, and pull their ratio towards 1.
  return Report().count("depth", depth).timing({timing.steps, waited}).percentiles(latencies);
}

}  // namespace

void redis_client(const Options& options) {
  if (options.port == 0) throw Error("redis-client needs --port, of a Redis that it may overwrite");
  Redis redis(static_cast<std::uint16_t>(options.port));
  const std::uint64_t keys = options.size.count / kValueSize;
  for (std::uint64_t key = 0; key < keys; ++key) {
    redis.queue_set(key);
    if (key % 256 == 0 || key == keys - 1) redis.exchange();
  }
  Random random(1);
  read_values(redis, keys, kPipeline, {keys / kPipeline, options.time}, random);
  announce_start();
  read_values(redis, keys, 1, options.limit(keys / 8), random).print();
  finish(options, read_values(redis, keys, kPipeline, options.limit(keys / kPipeline), random));
}

}  // namespace far::bench
