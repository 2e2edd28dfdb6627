#include <vector>

#include "transport/kinds.h"
#include "transport/tcp/lane.h"

namespace far::transport::tcp {
namespace {

class TcpLink final : public LinkBase {
 public:
  TcpLink(Ring& ring, PendingCompletions& finished, const Endpoint& endpoint)
      : LinkBase(finished, endpoint) {
    const auto node = Address::parse(endpoint.host, endpoint.port);
    if (!node) {
      fail_on_bad_address();
      return;
    }
    for (const Operation operation : kLanes) {
      auto socket = Fd::of_call(::socket(node->family(), SOCK_STREAM | SOCK_CLOEXEC, 0));
      if (!socket.ok()) {
        fail_to_connect(socket.status());
        return;
      }
      lanes_.push_back(std::make_unique<Lane>(ring, *this, operation, std::move(*socket), *node));
    }
  }

 private:
  void enqueue(Operation operation, std::span<const Extent> extents, std::uint64_t tag) override {
    lanes_[static_cast<std::size_t>(operation)]->enqueue(extents, tag);
  }

  void enqueue(Operation operation, const LineList& list, std::uint64_t tag) override {
    lanes_[static_cast<std::size_t>(operation)]->enqueue(list, tag);
  }

  void shut_down(Status status) override {
    for (const auto& lane : lanes_) lane->shut_down(status);
  }

  std::vector<std::unique_ptr<Lane>> lanes_;
};

class TcpDriver final : public Driver {
 public:
  // Sockets reach any memory as it is.
  void add_memory(std::span<std::byte> /*memory*/, Access /*access*/) override {}
  void remove_memory(std::span<std::byte> /*memory*/) override {}

  std::unique_ptr<Link> connect(const Endpoint& endpoint) override {
    return std::make_unique<TcpLink>(ring_, finished_, endpoint);
  }

  std::size_t poll(std::span<Completion> completions) override {
    ring_.turn();
    return finished_.hand_over(completions);
  }

  bool prepare_to_sleep() override { return finished_.empty() && ring_.prepare_to_sleep(); }
  int descriptor() const override { return ring_.descriptor(); }
  Counters counters() const override { return ring_.counters(); }

 private:
  Ring ring_;
  PendingCompletions finished_;
};

}  // namespace

std::unique_ptr<Driver> make_driver() { return std::make_unique<TcpDriver>(); }

}  // namespace far::transport::tcp
