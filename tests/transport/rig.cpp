#include "tests/transport/rig.h"

#include <poll.h>
#include <sys/wait.h>

#include <cstdlib>
#include <cstring>

#include "base/error.h"

namespace far::transport::test {
namespace {

constexpr auto kTimeout = std::chrono::seconds(30);

const char* rdma_address() { return std::getenv("FAR_TEST_RDMA_ADDRESS"); }

}  // namespace

std::vector<Kind> kinds() {
  if (rdma_address() == nullptr) return {Kind::tcp};
  return {Kind::tcp, Kind::rdma};
}

ServerOptions options_for(Kind kind) {
  const char* address = kind == Kind::tcp ? "127.0.0.1" : rdma_address();
  if (address == nullptr) throw Error("this test needs FAR_TEST_RDMA_ADDRESS");
  return {.host = address, .lends_pages = true};
}

void fill(std::span<std::byte> memory, std::uint64_t seed) {
  auto* words = reinterpret_cast<std::uint64_t*>(memory.data());
  const std::size_t count = memory.size() / sizeof *words;
  for (std::size_t index = 0; index < count; ++index) words[index] = (seed << 32U) + index + 1;
}

bool same(std::span<const std::byte> left, std::span<const std::byte> right) {
  return left.size() == right.size() && std::memcmp(left.data(), right.data(), left.size()) == 0;
}

bool all_zero(std::span<const std::byte> memory) {
  return same(memory, Mapping::anonymous(Bytes{memory.size()}).bytes());
}

std::span<std::byte> pages_of(const Mapping& memory, std::uint64_t first, std::uint64_t count) {
  return memory.bytes().subspan(first * kPageSize, count * kPageSize);
}

bool mentions(const std::string& text, std::string_view phrase) {
  return text.find(phrase) != std::string::npos;
}

std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return {};
}

std::string error_in_child(const std::function<void()>& action) {
  std::array<int, 2> ends{};
  require(Status::of_call(::pipe(ends.data())), "make a pipe");
  const Fd reader(ends[0]);
  const pid_t child = ::fork();
  if (child == 0) {
    const std::string text = error_of(action);
    ::_exit(::write(ends[1], text.data(), text.size()) < 0 ? 1 : 0);
  }
  ::close(ends[1]);
  require(Status::of_call(child), "fork");
  std::string text(kPageSize, '\0');
  text.resize(std::max(::read(reader.get(), text.data(), text.size()), 0L));
  ::waitpid(child, nullptr, 0);
  return text;
}

Node::Node(Kind which, const ServerOptions& options)
    : kind(which), address(options.host), server(make_server(which, options)) {}

Endpoint Node::open_session(std::uint64_t session) const {
  Endpoint endpoint{.host = address, .port = server->port(), .session = session, .epoch = 1};
  endpoint.secret.fill(static_cast<std::uint8_t>(session + 100));
  server->open_session(session, endpoint.secret, {.host = session});
  return endpoint;
}

Client::Client(Node& its_node, std::uint64_t session)
    : node(its_node), endpoint(node.open_session(session)), driver(make_driver(node.kind)) {
  fill(slab.bytes(), session);
  driver->add_memory(local.bytes(), Driver::Access::target);
  reconnect();
  key = node.server->expose(session, session * 10, slab.bytes());
}

Client::~Client() {
  if (node.server) node.server->close_session(endpoint.session);
}

void Client::run_until(const std::function<bool()>& condition) {
  const Instant deadline = Clock::now() + kTimeout;
  std::array<Completion, 32> completions;
  while (Clock::now() < deadline) {
    for (const Completion& done : std::span(completions).first(driver->poll(completions))) {
      if (!finished.emplace(done.tag, done.status).second) throw Error("a request ended twice");
    }
    if (condition()) return;
    pollfd watched{driver->descriptor(), POLLIN};
    const int timeout_ms = std::chrono::milliseconds(kTimeout).count();
    if (driver->prepare_to_sleep() && !condition()) ::poll(&watched, 1, timeout_ms);
  }
  throw Error("the driver did not get there in time");
}

std::unique_ptr<Link> Client::connect(const Endpoint& where) {
  auto fresh = driver->connect(where);
  run_until([&] { return fresh->state() != Link::State::connecting; });
  return fresh;
}

void Client::reconnect() {
  ++endpoint.epoch;
  link = connect(endpoint);
  if (link->state() != Link::State::up) throw Error("{}", link->failure());
}

Extent Client::extent(std::uint64_t offset, std::uint64_t size, std::uint64_t local_page) const {
  return {key, Pages{offset}, Pages{size}, local.data() + local_page * kPageSize};
}

std::uint64_t Client::submit(Operation operation, const std::vector<Extent>& extents) {
  if (!link->submit(operation, extents, next_tag)) throw Error("not queued: {}", link->failure());
  return next_tag++;
}

Status Client::await(std::uint64_t tag) {
  if (!finished.contains(tag)) run_until([&] { return finished.contains(tag); });
  return finished.at(tag);
}

Status Client::transfer(Operation operation, const std::vector<Extent>& extents) {
  return await(submit(operation, extents));
}

bool Client::works() {
  std::memset(local.data(), 0, kPageSize);
  return transfer(Operation::demand_read, {extent(7, 1, 0)}).ok() &&
         same(pages_of(local, 0, 1), pages_of(slab, 7, 1));
}

}  // namespace far::transport::test
