// Devices that are unfit, come late, or go. These change the network, so they run only in the
// guest. What Soft-RoCE cannot be made to do is faked on top of it.

#include <dlfcn.h>
#include <fmt/format.h>
#include <infiniband/verbs.h>
#include <poll.h>
#include <rdma/rdma_cma.h>
#include <sys/epoll.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <thread>

#include "base/fd.h"
#include "tests/support/catch.h"
#include "tests/transport/rig.h"
#include "transport/address.h"

namespace {

/// Tests set these, and must clear them.
struct Fakes {
  std::string unopenable_device;
  /// Both ends are on one machine, where a connection would otherwise use one device for both.
  std::optional<far::transport::Address> source;
  /// Is watched in place of the next completion channel.
  int channel_stand_in = -1;
  int channel = -1;
};

Fakes& fakes() {
  static Fakes all;
  return all;
}

}  // namespace

int real_epoll_ctl(int, int, int, epoll_event*) asm("__real_epoll_ctl");
int fake_epoll_ctl(int watcher, int action, int descriptor,
                   epoll_event* interest) asm("__wrap_epoll_ctl");
int fake_epoll_ctl(int watcher, int action, int descriptor, epoll_event* interest) {
  if (descriptor == fakes().channel) descriptor = fakes().channel_stand_in;
  return real_epoll_ctl(watcher, action, descriptor, interest);
}

ibv_comp_channel* real_create_channel(ibv_context*) asm("__real_ibv_create_comp_channel");
ibv_comp_channel* fake_create_channel(ibv_context* device) asm("__wrap_ibv_create_comp_channel");
ibv_comp_channel* fake_create_channel(ibv_context* device) {
  ibv_comp_channel* channel = real_create_channel(device);
  if (fakes().channel_stand_in != -1) fakes().channel = channel->fd;
  return channel;
}

int real_resolve(rdma_cm_id*, sockaddr*, sockaddr*, int) asm("__real_rdma_resolve_addr");
int fake_resolve(rdma_cm_id* id, sockaddr* from, sockaddr* to,
                 int timeout_ms) asm("__wrap_rdma_resolve_addr");
int fake_resolve(rdma_cm_id* id, sockaddr* from, sockaddr* to, int timeout_ms) {
  return real_resolve(id, fakes().source ? fakes().source->get() : from, to, timeout_ms);
}

// It is librdmacm that calls this one.
ibv_context* ibv_open_device(ibv_device* device) {
  if (fakes().unopenable_device == ibv_get_device_name(device)) return nullptr;
  void* real = ::dlvsym(RTLD_NEXT, "ibv_open_device", "IBVERBS_1.1");
  return reinterpret_cast<decltype(&ibv_open_device)>(real)(device);
}

namespace far::transport::test {
namespace {

using namespace std::chrono_literals;

void in_guest(const std::string& commands) {
  REQUIRE(std::filesystem::exists("/run/in-guest"));
  REQUIRE(std::system(commands.c_str()) == 0);  // NOLINT(bugprone-command-processor)
}

void add_device(const std::string& name, const std::string& address) {
  in_guest(fmt::format(
      "ip link add {0}-net up mtu 4200 type dummy && ip address add {1}/32 dev {0}-net && "
      "rdma link add {0} type rxe netdev {0}-net",
      name, address));
}

bool eventually(const std::function<bool()>& condition) {
  const Instant deadline = Clock::now() + 30s;
  while (!condition() && Clock::now() < deadline) std::this_thread::sleep_for(1ms);
  return condition();
}

/// Gives devices another type for as long as it lives. libibverbs has one record of each.
class Disguise {
 public:
  /// An empty name stands for all.
  Disguise(const std::string& name, ibv_transport_type type) {
    for (ibv_device** device = devices_; *device != nullptr; ++device) {
      if (name.empty() || name == ibv_get_device_name(*device)) (*device)->transport_type = type;
    }
  }
  Disguise(const Disguise&) = delete;
  Disguise& operator=(const Disguise&) = delete;
  ~Disguise() {
    for (ibv_device** device = devices_; *device != nullptr; ++device) {
      (*device)->transport_type = IBV_TRANSPORT_IB;
    }
    ibv_free_device_list(devices_);
  }

 private:
  ibv_device** devices_ = ibv_get_device_list(nullptr);
};

}  // namespace

TEST_CASE("neither end uses iWARP or EFA, and each says why", "[.rdma]") {
  const auto [type, cause] = GENERATE(table<ibv_transport_type, std::string>(
      {{IBV_TRANSPORT_IWARP, "rxe0 is iWARP"},
       {IBV_TRANSPORT_UNSPECIFIED, "rxe0 has no reliable queue pairs"}}));
  Node node(Kind::rdma);
  const Endpoint unvisited = node.open_session(2);
  Client adopted(node, 1);
  const Disguise disguise("", type);
  const auto driver = make_driver(Kind::rdma);
  CHECK(mentions(driver->why_unusable(), cause));
  CHECK(Node(Kind::rdma).server->port() == 0);
  CHECK(mentions(error_of([&] { const Client client(node, 3); }), cause));
  // This host took the device for fit before, so here it is the node that refuses.
  CHECK(mentions(adopted.connect(unvisited)->failure(), "the node refused"));
}

TEST_CASE("a device that is unfit or will not open leaves the others in use", "[.rdma]") {
  add_device("bad0", "198.51.100.1");
  add_device("warp0", "198.51.100.2");
  fakes().unopenable_device = "bad0";
  const Disguise disguise("warp0", IBV_TRANSPORT_IWARP);
  CHECK(Node(Kind::rdma, {.host = "198.51.100.1"}).server->port() == 0);
  CHECK(Node(Kind::rdma, {.host = "198.51.100.2"}).server->port() == 0);
  Node node(Kind::rdma);
  Client client(node, 1);
  CHECK(client.driver->why_unusable().empty());
  CHECK(client.works());
  fakes() = {};
}

TEST_CASE("both ends use a device that comes late, and the one that replaces it", "[.rdma]") {
  const std::string address = "198.51.100.3";
  Node node(Kind::rdma, {.host = address});
  REQUIRE(node.server->port() == 0);
  add_device("old0", address);
  REQUIRE(eventually([&] { return node.server->port() != 0; }));
  Client client(node, 1);
  REQUIRE(client.works());

  // This waits until the device is closed everywhere.
  in_guest("(rdma link delete old0 && touch /tmp/old0-is-gone) &");
  client.run_until([&] { return client.link->state() == Link::State::broken; });
  REQUIRE(eventually([&] { return node.server->port() == 0; }));
  in_guest("ip address flush dev old0-net");
  add_device("new0", address);
  REQUIRE(eventually([&] { return node.server->port() != 0; }));
  client.endpoint.port = node.server->port();
  client.reconnect();
  client.key = node.server->expose(1, client.key.id, client.slab.bytes());
  CHECK(client.works());
  CHECK(eventually([] { return std::filesystem::exists("/tmp/old0-is-gone"); }));
}

TEST_CASE("a dead completion channel breaks its links, and lets the driver sleep", "[.rdma]") {
  std::array<int, 2> ends{};
  REQUIRE(::pipe(ends.data()) == 0);
  const Fd reader(ends[0]);
  Fd writer(ends[1]);
  Node node(Kind::rdma);
  const auto driver = make_driver(Kind::rdma);
  const auto polled = [&](const Link& link, Link::State state) {
    return eventually([&] { return driver->poll({}) == 0 && link.state() == state; });
  };
  fakes().channel_stand_in = reader.get();
  const auto link = driver->connect(node.open_session(1));
  REQUIRE(polled(*link, Link::State::up));

  writer = Fd();
  CHECK(polled(*link, Link::State::broken));
  CHECK(mentions(link->failure(), "device was removed"));
  pollfd watched{driver->descriptor(), POLLIN};
  CHECK(driver->prepare_to_sleep());
  CHECK(::poll(&watched, 1, 0) == 0);
  fakes() = {};
  CHECK(polled(*driver->connect(node.open_session(2)), Link::State::up));
}

TEST_CASE("with unequal MTUs a link does not come up, and says so", "[.rdma]") {
  in_guest(
      "modprobe veth && ip link add wide up mtu 4200 type veth peer name narrow mtu 1500 && "
      "ip link set narrow up && ip address add 203.0.113.1/24 dev wide && "
      "ip address add 203.0.113.2/24 dev narrow && for end in wide narrow; do "
      "echo 1 >/proc/sys/net/ipv4/conf/$end/accept_local && "
      "rdma link add $end type rxe netdev $end; done");
  fakes().source = Address::parse("203.0.113.1", 0);
  Node node(Kind::rdma, {.host = "203.0.113.2"});
  CHECK(mentions(error_of([&] { const Client client(node, 1); }), "have the same MTU"));
  in_guest("ip link set narrow mtu 4200");
  CHECK(Client(node, 2).works());
  fakes() = {};
}

}  // namespace far::transport::test
