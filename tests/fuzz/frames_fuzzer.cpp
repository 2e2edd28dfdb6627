// A real node's TCP server, on loopback, against a second reading of proto/tcp_frames.h. An input
// picks a host's greeting and requests, and then spoils some of their bytes.

#include <sys/socket.h>

#include <map>
#include <numeric>

#include "base/error.h"
#include "base/fd.h"
#include "tests/fuzz/fuzzer.h"
#include "transport/address.h"
#include "transport/proof.h"
#include "transport/server.h"

namespace far::fuzz {
namespace {

using frames::Action;
using frames::Verdict;
using Buffer = std::vector<std::byte>;
using View = std::span<const std::byte>;

constexpr std::uint64_t kSlabPages = 16;
constexpr std::uint64_t kSession = 1;
constexpr std::uint64_t kNeighbour = 2;
/// The session has the slabs below this one.
constexpr std::uint64_t kNeighboursSlab = 2;

Milestone greeting_accepted("a greeting is accepted");
Milestone greeting_refused("a greeting is refused");
Milestone pages_read("pages are read");
Milestone pages_written("pages are written");
Milestone lines_read("lines are read");
Milestone lines_refused("a request for lines is refused");
Milestone frame_refused("a request is malformed or oversized");
Milestone slab_refused("a request names a slab that is not its session's");
Milestone range_refused("a request is out of range");

void append(Buffer& stream, View bytes) { stream.insert(stream.end(), bytes.begin(), bytes.end()); }

/// Each word differs from every other, of any seed.
Buffer numbered_pages(std::uint64_t pages, std::uint64_t seed) {
  std::vector<std::uint64_t> words(pages * kPageSize / sizeof seed);
  std::iota(words.begin(), words.end(), seed << 32U);
  const View bytes = std::as_bytes(std::span(words));
  return {bytes.begin(), bytes.end()};
}

void maybe_spoil(std::span<std::byte> frame, Input& input) {
  if (input.below(8) == 7) frame[input.below(frame.size())] ^= input.take<std::byte>();
}

std::uint64_t any_slab(Input& input) {
  return input.below(32) == 31 ? kNeighboursSlab : input.below(2);
}

Buffer make_line_request(std::uint32_t sequence, Input& input) {
  const frames::Request request{Action::read_lines, static_cast<std::uint16_t>(input.below(3) + 1),
                                sequence};
  Buffer frame;
  append(frame, frames::bytes_of(request));
  append(frame, frames::bytes_of(frames::LineSize{64} << input.below(6)));
  for (std::size_t index = 0; index < request.ranges; ++index) {
    append(frame, frames::bytes_of(frames::Line{any_slab(input), input.take<std::uint16_t>(),
                                                input.take<std::uint16_t>()}));
  }
  maybe_spoil(frame, input);
  return frame;
}

Buffer make_requests(Input& input) {
  Buffer stream;
  for (std::uint32_t sequence = 1; sequence <= 12 && !input.empty(); ++sequence) {
    if (input.below(3) == 2) {
      append(stream, make_line_request(sequence, input));
      continue;
    }
    const frames::Request request{input.below(2) == 0 ? Action::read : Action::write,
                                  static_cast<std::uint16_t>(input.below(3) + 1), sequence};
    Buffer frame;
    append(frame, frames::bytes_of(request));
    Pages total;
    for (std::size_t index = 0; index < request.ranges; ++index) {
      const frames::Range range{any_slab(input), Pages{input.below(kSlabPages - 2)},
                                Pages{input.below(4) + 1}};
      append(frame, frames::bytes_of(range));
      total += range.size;
    }
    maybe_spoil(frame, input);
    append(stream, frame);
    if (request.action == Action::write) append(stream, numbered_pages(total.count, sequence + 8));
  }
  return stream;
}

/// What the node owes the request at the start of some bytes, once it has `length` of them.
struct Reading {
  Verdict verdict = Verdict::accepted;
  std::size_t length = sizeof(frames::Request);
  frames::Request request;
  std::vector<frames::Range> ranges;
  std::vector<frames::Line> lines;
  std::size_t line_size = 0;
};

std::optional<Reading> read_line_request(View bytes, Reading reading) {
  const auto refusal = [&](Verdict verdict) {
    reading.verdict = verdict;
    return reading;
  };
  reading.length += sizeof(std::uint32_t);
  if (bytes.size() < reading.length) return {};
  const std::size_t count = reading.request.ranges;
  const std::size_t size = reading.line_size =
      frames::load<std::uint32_t>(bytes.subspan(sizeof(frames::Request)));
  if (count == 0 ||
      std::ranges::count(std::array{64U, 128U, 256U, 512U, 1024U, 2048U}, size) == 0) {
    return refusal(Verdict::malformed);
  }
  if (count > 512 || count * (size + 16) > kib(128).count) return refusal(Verdict::oversized);
  for (; reading.lines.size() < count; reading.length += sizeof(frames::Line)) {
    if (bytes.size() < reading.length + sizeof(frames::Line)) return {};
    reading.lines.push_back(frames::load<frames::Line>(bytes.subspan(reading.length)));
  }
  for (const auto& [slab, offset, tag_offset] : reading.lines) {
    if (slab >= kNeighboursSlab) return refusal(Verdict::unknown_slab);
    if (offset > kSlabPages * kPageSize - size || tag_offset > kSlabPages * kPageSize - 16) {
      return refusal(Verdict::out_of_range);
    }
  }
  return reading;
}

std::optional<Reading> read_request(View bytes) {
  if (bytes.size() < sizeof(frames::Request)) return {};
  Reading reading{.request = frames::load<frames::Request>(bytes)};
  const auto refusal = [&](Verdict verdict) {
    reading.verdict = verdict;
    return reading;
  };
  const auto [action, count, sequence] = reading.request;
  if (action == Action::read_lines) return read_line_request(bytes, reading);
  if ((action != Action::read && action != Action::write) || count == 0) {
    return refusal(Verdict::malformed);
  }
  if (count > frames::kMostPages) return refusal(Verdict::oversized);
  for (; reading.ranges.size() < count; reading.length += sizeof(frames::Range)) {
    if (bytes.size() < reading.length + sizeof(frames::Range)) return {};
    reading.ranges.push_back(frames::load<frames::Range>(bytes.subspan(reading.length)));
  }
  std::uint64_t total = 0;
  for (const auto& [slab, offset, size] : reading.ranges) {
    if (size.count == 0) return refusal(Verdict::malformed);
    total += std::min<std::uint64_t>(size.count, frames::kMostPages + 1);
    if (total > frames::kMostPages) return refusal(Verdict::oversized);
  }
  for (const auto& [slab, offset, size] : reading.ranges) {
    if (slab >= kNeighboursSlab) return refusal(Verdict::unknown_slab);
    if (offset.count > kSlabPages || offset.count + size.count > kSlabPages) {
      return refusal(Verdict::out_of_range);
    }
  }
  return reading;
}

/// The parser waits for a whole request, and for no more than the node's buffer holds.
void check_parser_waits(View bytes) {
  const auto [verdict, length, request] = frames::parse_request(bytes);
  if (verdict != Verdict::accepted) return;
  if (length == 0) return insist(bytes.size() < frames::kLargestRequest, "waiting ends");
  insist(length <= bytes.size() && frames::parse_request(bytes.first(length - 1)).length == 0,
         "a request is taken whole");
}

/// One connection of a new session.
class Conversation {
 public:
  explicit Conversation(transport::Server& server) : server_(server) {
    server_.open_session(kSession, endpoint_.secret, {.host = kSession});
    server_.open_session(kNeighbour, {2}, {.host = kNeighbour});
    for (std::uint64_t slab = 0; slab <= kNeighboursSlab; ++slab) {
      slabs_[slab] = model_[slab] = numbered_pages(kSlabPages, slab);
      server_.expose(slab == kNeighboursSlab ? kNeighbour : kSession, slab, slabs_[slab]);
    }
    const timeval patience{.tv_sec = 100};
    ::setsockopt(socket_.get(), SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    // A long run would otherwise use up the ports.
    const linger reset{.l_onoff = 1};
    ::setsockopt(socket_.get(), SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
    auto address = *transport::Address::parse("127.0.0.1", server_.port());
    require(Status::of_call(::connect(socket_.get(), address.get(), address.length())), "connect");
  }

  void run(Input& input) {
    if (greet(input)) {
      const Buffer stream = make_requests(input);
      for (View rest = stream; !rest.empty();) rest = exchange(rest);
    }
    server_.close_session(kSession);
    server_.close_session(kNeighbour);
    insist(slabs_ == model_, "the slabs hold what was written, and a refusal writes nothing");
  }

 private:
  bool greet(Input& input) {
    const auto proven = make_hello(endpoint_, transport::Kind::tcp, input.below(2) == 1);
    frames::Hello hello = proven;
    maybe_spoil(std::as_writable_bytes(std::span(&hello, 1)), input);
    const bool intact = std::ranges::equal(frames::bytes_of(hello), frames::bytes_of(proven));
    Verdict verdict = intact ? Verdict::accepted : Verdict::wrong_secret;
    if (hello.urgent > 1 || hello.magic != frames::kMagic) verdict = Verdict::malformed;
    if (hello.version != frames::kVersion) verdict = Verdict::other_version;
    send(frames::bytes_of(hello));
    expect_reply(verdict);
    (intact ? greeting_accepted : greeting_refused).reach();
    return intact;
  }

  /// Sends the first request, checks the answer, and returns what can still follow.
  View exchange(View stream) {
    check_parser_waits(stream);
    const std::optional<Reading> reading = read_request(stream);
    if (!reading) return send(stream), View();
    const auto& [verdict, length, request, ranges, lines, line_size] = *reading;
    if (verdict != Verdict::accepted) {
      send(stream.first(length));
      expect_reply(verdict);
      (request.action == Action::read_lines ? lines_refused : milestone_of(verdict)).reach();
      return {};
    }
    const bool writes = request.action == Action::write;
    View rest = stream.subspan(length);
    std::size_t size = 0;
    for (const frames::Range& range : ranges) size += pages_of(range).size();
    // How much of an unfinished write lands is not defined.
    if (writes && rest.size() < size) return {};
    send(stream.first(length + (writes ? size : 0)));
    insist(expect_reply(verdict).sequence == request.sequence, "a reply names its request");
    for (const frames::Range& range : ranges) {
      const auto pages = pages_of(range);
      if (writes) {
        std::memcpy(pages.data(), rest.data(), pages.size());
        rest = rest.subspan(pages.size());
      } else {
        insist(std::ranges::equal(receive(pages.size()), pages), "a read gives the slab's bytes");
      }
    }
    for (const frames::Line& line : lines) expect_bytes(line.slab, line.offset, line_size);
    for (const frames::Line& line : lines) expect_bytes(line.slab, line.tag_offset, 16);
    (writes ? pages_written : lines.empty() ? pages_read : lines_read).reach();
    return rest;
  }

  void expect_bytes(std::uint64_t slab, std::size_t offset, std::size_t size) {
    insist(std::ranges::equal(receive(size), View(model_.at(slab)).subspan(offset, size)),
           "lines and tags are the slab's bytes");
  }

  static Milestone& milestone_of(Verdict refusal) {
    if (refusal == Verdict::unknown_slab) return slab_refused;
    return refusal == Verdict::out_of_range ? range_refused : frame_refused;
  }

  std::span<std::byte> pages_of(const frames::Range& range) {
    return std::span(model_.at(range.slab))
        .subspan(to_bytes(range.offset).count, to_bytes(range.size).count);
  }

  frames::Reply expect_reply(Verdict verdict) {
    const Buffer bytes = receive(sizeof(frames::Reply));
    insist(bytes.size() == sizeof(frames::Reply), "a whole frame gets a reply");
    const auto reply = frames::load<frames::Reply>(bytes);
    insist(reply.version == frames::kVersion && reply.verdict == verdict, "the verdict is right");
    if (verdict != Verdict::accepted) insist(receive(1).empty(), "nothing follows a refusal");
    return reply;
  }

  void send(View bytes) {
    insist(::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL) == std::ssize(bytes),
           "the node takes a frame");
  }

  /// Fewer, if the node closes the connection.
  Buffer receive(std::size_t length) {
    Buffer bytes(length);
    std::size_t filled = 0;
    while (filled < length) {
      const auto count =
          TEMP_FAILURE_RETRY(::recv(socket_.get(), &bytes[filled], length - filled, 0));
      insist(count >= 0 || errno == ECONNRESET, "the node answers or closes");
      if (count <= 0) break;
      filled += count;
    }
    bytes.resize(filled);
    return bytes;
  }

  transport::Server& server_;
  transport::Endpoint endpoint_{.session = kSession, .secret = {1}, .epoch = 1};
  std::map<std::uint64_t, Buffer> slabs_;
  std::map<std::uint64_t, Buffer> model_;
  Fd socket_{::socket(AF_INET, SOCK_STREAM, 0)};
};

}  // namespace
}  // namespace far::fuzz

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace far;
  // Never destroyed: its thread would end after OpenSSL has, and leak that library's state.
  static auto* const server =
      transport::make_server(transport::Kind::tcp, {.host = "127.0.0.1"}).release();
  const auto raw = std::as_bytes(std::span(data, size));
  const auto hello = frames::parse_hello(raw);
  fuzz::insist(
      hello.length == 0 || (hello.length <= size && hello.frame.version == frames::kVersion),
      "a greeting is taken whole");
  fuzz::check_parser_waits(raw);
  fuzz::Input input(data, size);
  fuzz::Conversation(*server).run(input);
  return 0;
}
