#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "proto/tcp_frames.h"
#include "tests/store/simulated_cluster.h"

namespace far::testing {
namespace {

using transport::Completion;
using transport::Endpoint;
using transport::Extent;
using transport::Kind;
using transport::Link;
using transport::Operation;

/// An extent, a line or a tag.
struct Piece {
  transport::SlabKey slab;
  Bytes offset;
  Bytes size;
  std::byte* local = nullptr;
};

struct Request {
  Operation operation = Operation::demand_read;
  std::vector<Piece> pieces;
  std::uint64_t tag = 0;
  /// What travels, in either direction.
  std::vector<std::byte> bytes;

  bool writes() const { return operation == Operation::write; }
  /// Calls `action` with each piece and its part of `bytes`.
  template <typename Action>
  void each_piece(Action action) {
    std::byte* part = bytes.data();
    for (const Piece& piece : pieces) {
      action(piece, part, piece.size.count);
      part += piece.size.count;
    }
  }
};

/// The part of a link that events hold on to, since they may come after its end.
struct Wire : std::enable_shared_from_this<Wire> {
  Wire(SimulatedCluster& in, SimulatedNode& to, Endpoint with, Kind over,
       std::deque<Completion>& into)
      : cluster(in), node(to), endpoint(std::move(with)), kind(over), completions(&into) {}

  /// Null once the node has cut this link off.
  SimulatedNode::Session* session() const {
    const auto found = node.sessions.find(endpoint.session);
    const bool good = found != node.sessions.end() && found->second.secret == endpoint.secret &&
                      found->second.links[kind].epoch <= endpoint.epoch && !lost_its_device();
    return good ? &found->second : nullptr;
  }
  bool lost_its_device() const { return kind == Kind::rdma && endpoint.port != node.rdma_port(); }

  void greet() {
    if (kind == Kind::rdma) ++node.rdma_greetings;
    const bool refuses = kind == Kind::rdma ? node.rdma_broken : node.tcp_broken;
    SimulatedNode::Session* found = refuses ? nullptr : session();
    if (found == nullptr) return fail("connection refused");
    SimulatedNode::Links& links = found->links[kind];
    if (links.epoch != endpoint.epoch || links.drivers.empty()) {
      links = {.epoch = endpoint.epoch, .store = store};
    }
    // Each of a store's movers may connect once too.
    if (links.store != store || !links.drivers.insert(driver).second)
      throw Error("an epoch was used twice");
    if (state == Link::State::connecting) state = Link::State::up;
    cluster.wake();
  }

  void serve(const std::shared_ptr<Request>& request) {
    SimulatedNode::Session* found = session();
    if (found == nullptr || node.fails_requests) return fail("cut off");
    if (kind == Kind::rdma && node.rdma_fails_requests) return fail("retries exceeded");
    request->each_piece([&](const Piece& piece, std::byte* part, std::size_t size) {
      const auto slab = found->slabs.find(piece.slab.id);
      if (slab == found->slabs.end()) {
        if (state == Link::State::up) throw Error("a slab was released while it was in use");
        return;
      }
      const std::span<std::byte> memory = slab->second.bytes();
      if (piece.offset.count + size > memory.size()) throw Error("beyond the slab");
      if (kind == Kind::rdma && piece.slab.remote_key != node.rdma_key_of(piece.slab.id)) {
        throw Error("a wrong RDMA key");
      }
      std::byte* remote = &memory[piece.offset.count];
      request->writes() ? std::memcpy(remote, part, size) : std::memcpy(part, remote, size);
    });
    cluster.later([self = shared_from_this(), request] {
      if (self->state == Link::State::up) self->complete(request, {});
    });
  }

  void complete(const std::shared_ptr<Request>& request, Status status) {
    if (std::erase(in_flight, request) == 0) return;
    // A failed read leaves whatever it likes in its target.
    request->each_piece([&](const Piece& piece, const std::byte* part, std::size_t size) {
      if (!request->writes()) {
        std::memcpy(piece.local, part, size);
      } else if (std::memcmp(piece.local, part, size) != 0) {
        throw Error("a write's source changed while it was in flight");
      }
    });
    completions->push_back({request->tag, status});
    cluster.wake();
  }

  void fail(const std::string& cause) {
    if (std::exchange(state, Link::State::broken) == Link::State::broken) return;
    failure = cause;
    cluster.wake();
    for (const auto& request : in_flight) {
      cluster.later(
          [self = shared_from_this(), request] { self->complete(request, {ECONNRESET}); });
    }
  }

  SimulatedCluster& cluster;
  SimulatedNode& node;
  Endpoint endpoint;
  Kind kind;
  std::deque<Completion>* completions;
  std::uint64_t store = 0;
  std::uint64_t driver = 0;
  std::uint64_t era = node.link_era;
  Link::State state = Link::State::connecting;
  std::string failure;
  std::vector<std::shared_ptr<Request>> in_flight;
};

using Regions = std::vector<std::span<std::byte>>;

class SimulatedLink final : public Link {
 public:
  SimulatedLink(std::shared_ptr<Wire> wire, const Regions& regions)
      : wire_(std::move(wire)), regions_(regions) {
    wire_->cluster.at_node(wire_->node, [kept = wire_] { kept->greet(); });
  }
  ~SimulatedLink() override {
    wire_->state = State::broken;
    wire_->in_flight.clear();
  }

  State state() const override { return wire_->state; }
  std::string failure() const override { return wire_->failure; }
  void abandon(std::string reason) override { wire_->fail(reason); }
  void limit_requests(std::uint32_t most) override { wire_->node.requests_kept_to = most; }
  std::uint32_t take_most_requests() override { return std::exchange(most_requests_, 0); }

  bool submit(Operation operation, std::span<const Extent> extents, std::uint64_t tag) override {
    std::vector<Piece> pieces;
    for (const Extent& extent : extents) {
      pieces.push_back({extent.slab, to_bytes(extent.offset), to_bytes(extent.size), extent.local});
    }
    return send({operation, std::move(pieces), tag});
  }

  bool submit_lines(Operation operation, const transport::LineList& list,
                    std::uint64_t tag) override {
    if (operation == Operation::write ||
        frames::judge_lines(list.lines.size(), list.size.count) != frames::Verdict::accepted) {
      throw Error("a wrong request for lines");
    }
    std::vector<Piece> pieces;
    for (std::size_t index = 0; index < list.lines.size(); ++index) {
      const transport::Line& line = list.lines[index];
      pieces.push_back(
          {*line.slab, Bytes{line.offset}, list.size, list.local + index * list.size.count});
      pieces.push_back({*line.slab, Bytes{line.tag_offset}, Bytes{frames::kTagSize},
                        list.local_tags + index * frames::kTagSize});
    }
    return send({operation, std::move(pieces), tag});
  }

 private:
  bool send(Request made) {
    if (state() != State::up) return false;
    if (wire_->in_flight.size() == kMostRequests) throw Error("too many requests on one link");
    most_requests_ = std::max<std::uint32_t>(most_requests_, wire_->in_flight.size() + 1);
    const auto request = std::make_shared<Request>(std::move(made));
    request->bytes.resize(checked_size(request->pieces));
    if (request->writes()) {
      request->each_piece([](const Piece& piece, std::byte* part, std::size_t size) {
        std::memcpy(part, piece.local, size);
      });
    }
    wire_->in_flight.push_back(request);
    ++wire_->cluster.requests;
    wire_->cluster.extents += request->pieces.size();
    wire_->cluster.at_node(wire_->node, [wire = wire_, request] { wire->serve(request); });
    return true;
  }

  std::size_t checked_size(std::span<const Piece> pieces) const {
    Bytes total;
    for (const Piece& piece : pieces) {
      const auto covers = [&](std::span<std::byte> region) {
        return piece.local >= region.data() &&
               piece.local + piece.size.count <= region.data() + region.size();
      };
      if (std::ranges::none_of(regions_, covers)) throw Error("memory that was never added");
      total += piece.size;
    }
    if (total == Bytes{} || total.count > kChunkSize) throw Error("a request of a wrong size");
    return total.count;
  }

  std::shared_ptr<Wire> wire_;
  const Regions& regions_;
  std::uint32_t most_requests_ = 0;
};

class SimulatedDriver final : public transport::Driver {
 public:
  SimulatedDriver(SimulatedCluster& cluster, Kind kind) : cluster_(cluster), kind_(kind) {}

  std::string why_unusable() override {
    return kind_ == Kind::rdma && !cluster_.host_has_rdma ? "there is no RDMA device" : "";
  }
  void add_memory(std::span<std::byte> memory, Access) override { regions_.push_back(memory); }
  void remove_memory(std::span<std::byte> memory) override {
    std::erase_if(regions_, [&](auto region) { return region.data() == memory.data(); });
  }

  std::unique_ptr<Link> connect(const Endpoint& endpoint) override {
    SimulatedNode& node = *cluster_.find(endpoint.host + ":7000");
    wires_.push_back(std::make_shared<Wire>(cluster_, node, endpoint, kind_, completions_));
    wires_.back()->store = store_;
    wires_.back()->driver = number_;
    return std::make_unique<SimulatedLink>(wires_.back(), regions_);
  }

  std::size_t poll(std::span<Completion> completions) override {
    for (const auto& wire : wires_) {
      if (wire->era != wire->node.link_era || wire->lost_its_device())
        wire->fail("connection reset");
    }
    std::erase_if(wires_, [](const auto& wire) { return wire->state == Link::State::broken; });
    std::size_t count = 0;
    for (; count < completions.size() && !completions_.empty(); completions_.pop_front()) {
      completions[count++] = completions_.front();
    }
    return count;
  }

  bool prepare_to_sleep() override { return completions_.empty(); }
  int descriptor() const override { return -1; }

 private:
  SimulatedCluster& cluster_;
  Kind kind_;
  std::uint64_t store_ = cluster_.stores_opened;
  std::uint64_t number_ = ++cluster_.drivers_made;
  Regions regions_;
  std::vector<std::shared_ptr<Wire>> wires_;
  std::deque<Completion> completions_;
};

}  // namespace

std::unique_ptr<transport::Driver> make_simulated_driver(SimulatedCluster& cluster, Kind kind) {
  return std::make_unique<SimulatedDriver>(cluster, kind);
}

}  // namespace far::testing
