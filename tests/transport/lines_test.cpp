// Reads of short lines: what both transports promise, then what each does by itself.

#include <deque>
#include <random>

#include "tests/support/catch.h"
#include "tests/transport/peer.h"

namespace far::transport::test {
namespace {

using frames::kTagSize;

constexpr std::uint32_t kSlabSize = to_bytes(kSlabPages).count;

/// A read of lines into a client's local memory, from that page on.
struct Batch {
  Batch(Client& its_client, std::vector<Line> its_lines, Bytes size, std::uint64_t local_page = 0,
        Operation operation = Operation::demand_read)
      : client(its_client), lines(std::move(its_lines)), tag(client.next_tag++) {
    std::byte* local = pages_of(client.local, local_page, 1).data();
    list = {lines, size, local, local + lines.size() * size.count};
    REQUIRE(client.link->submit_lines(operation, list, tag));
  }

  Status await() const { return client.await(tag); }
  bool is_right() const {
    const auto has = [&](const std::byte* local, std::size_t offset, std::size_t size) {
      return same({local, size}, client.slab.bytes().subspan(offset, size));
    };
    for (std::size_t index = 0; index < lines.size(); ++index) {
      if (!has(list.local + index * list.size.count, lines[index].offset, list.size.count) ||
          !has(list.local_tags + index * kTagSize, lines[index].tag_offset, kTagSize)) {
        return false;
      }
    }
    return true;
  }

  Client& client;
  std::vector<Line> lines;
  std::uint64_t tag;
  LineList list;
};

std::vector<Line> random_lines(const Client& client, std::size_t count, Bytes size,
                               std::mt19937& random) {
  const auto any = [&](std::size_t step) {
    return static_cast<std::uint32_t>(random() % (kSlabSize / step) * step);
  };
  std::vector<Line> lines(count);
  for (Line& line : lines) line = {&client.key, any(size.count), any(kTagSize)};
  return lines;
}

Buffer request_for_lines(std::uint16_t count, frames::LineSize size, frames::Line line) {
  Buffer bytes = encode(frames::Request{Action::read_lines, count, 1}, size);
  for (; count > 0; --count) std::ranges::copy(frames::bytes_of(line), std::back_inserter(bytes));
  return bytes;
}

}  // namespace

TEST_CASE("lines and their tags arrive packed, and nothing beside them is touched") {
  Node node(GENERATE(from_range(kinds())));
  Client client(node, 1);
  const Batch batch(client, {{&client.key, kSlabSize - 256, 0}, {&client.key, 0, kSlabSize - 16}},
                    Bytes{256}, 1);
  REQUIRE(batch.await().ok());
  CHECK(batch.is_right());
  CHECK(all_zero(pages_of(client.local, 0, 1)));
  CHECK(all_zero(client.local.bytes().subspan(kPageSize + 2 * (256 + kTagSize))));
  if (node.kind == Kind::tcp) CHECK(node.server->traffic().read == Bytes{2 * (256 + kTagSize)});
}

TEST_CASE("pipelined lines of every size, among reads of pages, are the right bytes") {
  Node node(GENERATE(from_range(kinds())));
  Client client(node, 1);
  // Another host's requests make the node give out turns.
  Client other(node, 2);
  std::mt19937 random(1);
  std::deque<Batch> batches;
  std::vector<std::uint64_t> reads;
  for (std::uint64_t index = 0; index < 24; ++index) {
    const Bytes size{64U << index % 6};
    const std::size_t most = std::min(frames::kMostLines, kib(128).count / (size.count + kTagSize));
    const auto operation = static_cast<Operation>(random() % 2);
    const std::size_t count = index < 12 ? most : 1 + random() % most;
    batches.emplace_back(client, random_lines(client, count, size, random), size, index * 32,
                         operation);
    reads.push_back(client.submit(operation, {client.extent(768 + index, 1, 768 + index)}));
    if (index % 8 == 7) REQUIRE(other.works());
  }
  for (const Batch& batch : batches) REQUIRE((batch.await().ok() && batch.is_right()));
  for (const std::uint64_t tag : reads) REQUIRE(client.await(tag).ok());
  CHECK(same(pages_of(client.local, 768, 24), pages_of(client.slab, 768, 24)));
}

TEST_CASE("a line or a tag outside the session's slabs is refused") {
  Node node(GENERATE(from_range(kinds())));
  const Client other(node, 2);
  Client client(node, 1);
  const SlabKey half = node.server->expose(1, 77, pages_of(client.slab, 0, 4));
  const std::map<std::string, Line> attempts{
      {"the other's slab", {&other.key, 0, 0}},
      {"a line that runs past the end", {&half, 4 * kPageSize - 128, 0}},
      {"a tag that runs past the end", {&half, 0, 4 * kPageSize - 8}},
      {"a line that wraps around", {&half, ~0U - 127, 0}},
      {"a tag that wraps around", {&half, 0, ~0U - 7}},
  };
  for (const auto& [name, line] : attempts) {
    CAPTURE(node.kind, name);
    CHECK(Batch(client, {{&client.key, 0, 0}, line}, Bytes{256}).await().code == EACCES);
    if (node.kind == Kind::tcp) CHECK(all_zero(client.local.bytes()));
    client.reconnect();
  }
}

TEST_CASE("a request for no lines, too many, or lines of a wrong size fails on the host") {
  Node node(GENERATE(from_range(kinds())));
  Client client(node, 1);
  const std::vector<std::pair<std::size_t, Bytes>> cases{
      {0, Bytes{64}}, {513, Bytes{64}}, {64, kib(2)}, {1, Bytes{32}}, {1, Bytes{96}}, {1, kib(4)}};
  for (const auto& [count, size] : cases) {
    CHECK(Batch(client, std::vector(count, Line{&client.key}), size).await().code == EINVAL);
    client.reconnect();
  }
  CHECK(Batch(client, {{&client.key}}, Bytes{64}, 0, Operation::write).await().code == EINVAL);
}

TEST_CASE("a node refuses such a request too") {
  Node node(Kind::tcp);
  Client client(node, 1);
  const frames::Line line{client.key.id};
  const std::vector<std::pair<Buffer, Verdict>> cases{
      {request_for_lines(0, 64, line), Verdict::malformed},
      {request_for_lines(1, 32, line), Verdict::malformed},
      {request_for_lines(1, 96, line), Verdict::malformed},
      {request_for_lines(1, 4096, line), Verdict::malformed},
      {request_for_lines(513, 64, line), Verdict::oversized},
      {request_for_lines(64, 2048, line), Verdict::oversized},
  };
  for (const auto& [bytes, verdict] : cases) {
    const Peer peer = Peer::admitted(client);
    peer.send(bytes);
    CHECK(peer.verdict() == verdict);
    CHECK(peer.is_closed());
  }
  CHECK(client.works());
}

TEST_CASE("a host that leaves its lines unread is not gathered for, and can go on later") {
  Node node(Kind::tcp);
  Client stalled(node, 1);
  const Peer peer = Peer::admitted(stalled);
  peer.shrink_receive_buffer();
  constexpr std::uint32_t kRequests = 500;
  constexpr std::size_t kLines = 16;
  const Bytes each = (kib(2) + Bytes{kTagSize}) * kLines;
  for (std::uint32_t index = 0; index < kRequests; ++index) {
    peer.send(request_for_lines(kLines, 2048, {stalled.key.id, index * 2048, 0}));
  }
  Client other(node, 2);
  CHECK(other.works());
  CHECK(node.server->traffic().read < each * kRequests / 2);
  std::size_t right = 0;
  for (std::size_t index = 0; index < kRequests; ++index) {
    REQUIRE(peer.verdict() == Verdict::accepted);
    const Buffer bytes = peer.receive(each.count);
    const auto wanted = stalled.slab.bytes().subspan(index * 2048, 2048);
    if (same(std::span(bytes).subspan((kLines - 1) * 2048, 2048), wanted)) ++right;
  }
  CHECK(right == kRequests);
}

TEST_CASE("adjacent lines become one work request, and so do their tags", "[.rdma]") {
  Node node(Kind::rdma);
  Client client(node, 1);
  std::vector<Line> lines;
  for (std::uint32_t index = 0; index < 16; ++index) {
    lines.push_back({&client.key, index * 256, kSlabSize / 2 + index * 16});
  }
  const Batch batch(client, lines, Bytes{256});
  REQUIRE(batch.await().ok());
  CHECK(batch.is_right());
  CHECK(client.driver->counters().work_requests == 2);
}

}  // namespace far::transport::test
