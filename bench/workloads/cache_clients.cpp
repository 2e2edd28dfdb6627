// Drives Redis or memcached, which is the program under test; this client runs natively.

#include <array>
#include <cstdio>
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
  text.append(reinterpret_cast<const char*>(words.data()), kValueSize);
  text += "\r\n";
}

/// What comes before each value, or in its place. "{0}" stands for the key.
struct Protocol {
  std::string_view name;
  std::string_view set;
  std::string_view stored;
  std::string_view get;
  std::string_view found;
  std::string_view after_found;
};

constexpr Protocol kRedis{.name = "Redis",
                          .set = "*3\r\n$3\r\nSET\r\n$10\r\n{0:010}\r\n$1024\r\n",
                          .stored = "+OK\r\n",
                          .get = "*2\r\n$3\r\nGET\r\n$10\r\n{0:010}\r\n",
                          .found = "$1024\r\n"};

constexpr Protocol kMemcached{.name = "memcached",
                              .set = "set {0:010} 0 0 1024\r\n",
                              .stored = "STORED\r\n",
                              .get = "get {0:010}\r\n",
                              .found = "VALUE {0:010} 0 1024\r\n",
                              .after_found = "END\r\n"};

/// Every reply is known in advance, so it is compared and never parsed.
class Cache {
 public:
  Cache(const Protocol& protocol, std::uint16_t port)
      : protocol_(protocol), connection_(Connection::to_port(port)) {}

  void queue_set(std::uint64_t key) {
    fmt::format_to(std::back_inserter(requests_), fmt::runtime(protocol_.set), key);
    append_value(requests_, key);
    expected_ += protocol_.stored;
  }

  void queue_get(std::uint64_t key) {
    fmt::format_to(std::back_inserter(requests_), fmt::runtime(protocol_.get), key);
    fmt::format_to(std::back_inserter(expected_), fmt::runtime(protocol_.found), key);
    append_value(expected_, key);
    expected_ += protocol_.after_found;
  }

  /// Returns the time from sending the queued requests to having every reply.
  Duration exchange() {
    replies_.resize(expected_.size());
    const Instant start = Clock::now();
    connection_.send(std::as_bytes(std::span(requests_)));
    const bool whole =
        connection_.receive(std::as_writable_bytes(std::span(replies_)), Wait::sleep);
    const Duration latency = Clock::now() - start;
    if (!whole) throw Error("{} closed the connection", protocol_.name);
    if (replies_ != expected_) throw Error("{} gave a wrong reply", protocol_.name);
    requests_.clear();
    expected_.clear();
    return latency;
  }

 private:
  Protocol protocol_;
  Connection connection_;
  std::string requests_;
  std::string expected_;
  std::string replies_;
};

class Keys {
 public:
  Keys(std::uint64_t count, std::uint64_t hot_percent)
      : count_(count), hot_(count * hot_percent / 100), zipf_(count) {}

  std::uint64_t draw() {
    if (hot_ == 0) return zipf_.draw(random_);
    return count_ - 1 - random_.below(random_.below(100) == 0 ? count_ : hot_);
  }

 private:
  std::uint64_t count_;
  std::uint64_t hot_;
  Zipf zipf_;
  Random random_{1};
};

Report read_values(Cache& cache, Keys& keys, std::uint64_t depth, Limit limit) {
  Latencies latencies;
  Duration waited{};
  const Timing timing = repeat(limit, [&] {
    for (std::uint64_t queued = 0; queued < depth; ++queued) cache.queue_get(keys.draw());
    const Duration latency = cache.exchange();
    latencies.record(latency);
    waited += latency;
  });
  // The client's own work would add the same to both sides, and pull their ratio towards 1.
  return Report().count("depth", depth).timing({timing.steps, waited}).percentiles(latencies);
}

/// With --hold, each timed part waits for a line, so that a caller can count what it moved.
void await_turn(const Options& options) {
  if (options.hold) std::getchar();
}

void drive(const Protocol& protocol, const Options& options) {
  if (options.port == 0)
    throw Error("give the --port of a {} that may be overwritten", protocol.name);
  Cache cache(protocol, static_cast<std::uint16_t>(options.port));
  const std::uint64_t keys = options.size.count / kValueSize;
  for (std::uint64_t key = 0; key < keys; ++key) {
    cache.queue_set(key);
    if (key % 256 == 0 || key == keys - 1) cache.exchange();
  }
  Keys wanted(keys, options.hot_percent);
  read_values(cache, wanted, kPipeline, {keys / kPipeline, options.time});
  announce_start();
  await_turn(options);
  read_values(cache, wanted, 1, options.limit(keys / 8)).print();
  await_turn(options);
  finish(options, read_values(cache, wanted, kPipeline, options.limit(keys / kPipeline)));
}

}  // namespace

void redis_client(const Options& options) { drive(kRedis, options); }

void memcached_client(const Options& options) { drive(kMemcached, options); }

}  // namespace far::bench
