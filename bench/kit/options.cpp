#include "bench/kit/options.h"

#include <getopt.h>

#include <array>
#include <charconv>
#include <cstdio>

#include "base/error.h"
#include "base/size.h"
#include "base/text.h"

namespace far::bench {
namespace {

constexpr std::string_view kOptionsHelp = R"(
  --size SIZE       of the data, from 8M to 1T (512M)
  --steps N         in the timed part
  --milliseconds N  after which the warm-up, and then the timed part, stop early (3000)
  --threads N       for random reads (1)
  --quantiles N     also print the latency of misses at N equal steps
  --port N          of Redis or memcached, on 127.0.0.1
  --hot-percent N   of their keys, the latest, get 99% of the reads, in place of Zipf's
  --node ADDRESS    where the floor's server, or a probe's, listens (127.0.0.1)
  --delay-us N      how long to hold each packet
  --hold            keep the data until standard input ends
)";

constexpr std::array<option, 11> kOptions{{{"size", required_argument, nullptr, 's'},
                                           {"steps", required_argument, nullptr, 'n'},
                                           {"milliseconds", required_argument, nullptr, 'm'},
                                           {"threads", required_argument, nullptr, 't'},
                                           {"quantiles", required_argument, nullptr, 'q'},
                                           {"port", required_argument, nullptr, 'p'},
                                           {"hot-percent", required_argument, nullptr, 'o'},
                                           {"node", required_argument, nullptr, 'a'},
                                           {"delay-us", required_argument, nullptr, 'd'},
                                           {"hold", no_argument, nullptr, 'h'},
                                           {}}};

std::uint64_t parse_count(std::string_view flag, std::string_view text, std::uint64_t most) {
  std::uint64_t value = 0;
  const auto parsed = std::from_chars(text.begin(), text.end(), value);
  if (parsed.ptr != text.end() || value == 0 || value > most) {
    throw Error("--{} {} is not a number from 1 to {}", flag, printable(text), most);
  }
  return value;
}

Bytes parse_data_size(std::string_view text) {
  const Bytes size = parse_size(text).value_or(Bytes{});
  if (size < mib(8) || size > gib(1024)) {
    throw Error("--size {} is not a size from 8M to 1T", printable(text));
  }
  return size;
}

Options parse_options(int count, char** arguments) {
  Options options;
  while (true) {
    switch (::getopt_long(count, arguments, "", kOptions.data(), nullptr)) {
      case -1:
        return options;
      case 's':
        options.size = parse_data_size(optarg);
        break;
      case 'n':
        options.steps = parse_count("steps", optarg, UINT32_MAX);
        break;
      case 'm':
        options.time = std::chrono::milliseconds(parse_count("milliseconds", optarg, UINT32_MAX));
        break;
      case 't':
        options.threads = parse_count("threads", optarg, 1024);
        break;
      case 'q':
        options.quantiles = parse_count("quantiles", optarg, 10'000);
        break;
      case 'p':
        options.port = parse_count("port", optarg, UINT16_MAX);
        break;
      case 'o':
        options.hot_percent = parse_count("hot-percent", optarg, 100);
        break;
      case 'a':
        options.node = optarg;
        break;
      case 'd':
        options.delay = std::chrono::microseconds(parse_count("delay-us", optarg, 1'000'000));
        break;
      case 'h':
        options.hold = true;
        break;
      default:
        throw Error("run it with no arguments to see the options");
    }
  }
}

void print_usage(std::string_view program, std::span<const Command> commands) {
  fmt::print(stderr, "usage: {} NAME [OPTION]...\n\n", program);
  for (const Command& command : commands) {
    fmt::print(stderr, "  {:<18}{}\n", command.name, command.summary);
  }
  fmt::print(stderr, "{}", kOptionsHelp);
}

}  // namespace

int run_command(int count, char** arguments, std::span<const Command> commands) {
  try {
    const Options options = parse_options(count, arguments);
    for (const Command& command : commands) {
      if (optind != count - 1 || command.name != arguments[optind]) continue;
      command.run(options);
      return 0;
    }
    print_usage(arguments[0], commands);
    return 2;
  } catch (const std::exception& failure) {
    fmt::print(stderr, "{}: {}\n", arguments[0], failure.what());
    return 1;
  }
}

}  // namespace far::bench
