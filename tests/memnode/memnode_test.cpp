#include <grpcpp/generic/generic_stub.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <filesystem>
#include <fstream>
#include <map>
#include <random>
#include <thread>

#include "tests/memnode/running_node.h"
#include "tests/support/catch.h"

namespace far::testing {
namespace {

using namespace std::chrono_literals;
namespace fs = std::filesystem;

const std::string kZeros(kPageSize, '\0');

bool mentions(const std::string& text, std::string_view part) {
  UNSCOPED_INFO(text);
  return text.find(part) != std::string::npos;
}

std::string contents(const fs::path& path) {
  std::ifstream file(path);
  return {std::istreambuf_iterator<char>(file), {}};
}

struct TemporaryFile {
  ~TemporaryFile() { fs::remove(path); }
  Bytes allocated() const {
    struct stat facts {};
    REQUIRE(::stat(path.c_str(), &facts) == 0);
    return Bytes(facts.st_blocks * 512);
  }

  std::string path = fs::temp_directory_path() / ("far-slabs-" + std::to_string(::getpid()));
};

/// Debian ships no .proto for gRPC's own services, so these calls are made with encoded messages.
std::string call_encoded(const RunningNode& node, const std::string& method,
                         const std::string& request) {
  grpc::ClientContext context;
  grpc::CompletionQueue queue;
  const grpc::Slice slice(request);
  const auto call = grpc::GenericStub(node.channel())
                        .PrepareUnaryCall(&context, method, grpc::ByteBuffer(&slice, 1), &queue);
  call->StartCall();
  grpc::ByteBuffer reply;
  grpc::Status status;
  void* tag = &reply;
  bool finished = false;
  call->Finish(&reply, &status, tag);
  REQUIRE(queue.Next(&tag, &finished));
  grpc::Slice whole;
  if (!status.ok() || !reply.DumpToSingleSlice(&whole).ok()) return status.error_message();
  return {whole.begin(), whole.end()};
}

std::string health_of(const RunningNode& node) {
  const std::string reply = call_encoded(node, "/grpc.health.v1.Health/Check", "");
  return reply == "\x08\x01" ? "serving" : reply == "\x08\x02" ? "not serving" : reply;
}

TEST_CASE("a node leases up to its capacity, and what is released can be leased again") {
  const RunningNode node({"--zone", "rack 7"});
  Host first(node, 1);
  Host second(node, 2);
  REQUIRE(first.open() == grpc::OK);
  REQUIRE(second.open() == grpc::OK);
  CHECK(first.opened.zone() == "rack 7");
  CHECK(first.opened.lease_seconds() == 15 * 60);
  CHECK_FALSE(first.opened.file_backed());

  REQUIRE(first.lease(1, mib(12)) == grpc::OK);
  CHECK(first.state.free_bytes() == mib(4).count);
  CHECK(second.lease(1, mib(8)) == grpc::RESOURCE_EXHAUSTED);
  CHECK(mentions(second.refusal, "12 MiB of its 16 MiB"));
  REQUIRE(first.close() == grpc::OK);
  CHECK(first.renew() == grpc::NOT_FOUND);
  CHECK(second.lease(1, mib(16)) == grpc::OK);
}

TEST_CASE("a host that asks again gets the same session and the same slab") {
  const RunningNode node;
  Host host(node, 1);
  REQUIRE(host.open() == grpc::OK);
  REQUIRE(host.lease(7, mib(4)) == grpc::OK);
  REQUIRE(host.write_page(7, 'a'));

  REQUIRE(host.open() == grpc::OK);
  REQUIRE(host.opened.slab_ids_size() == 1);
  CHECK(host.opened.slab_ids(0) == 7);
  CHECK(host.lease(7, mib(4)) == grpc::OK);
  CHECK(host.state.free_bytes() == mib(12).count);
  CHECK(host.read_page(7) == std::string(kPageSize, 'a'));
  CHECK(host.lease(7, mib(8)) == grpc::INVALID_ARGUMENT);
}

TEST_CASE("each start of a node has its own incarnation") {
  std::vector<std::uint64_t> incarnations;
  for (int start = 0; start < 2; ++start) {
    const RunningNode node;
    Host host(node, 1);
    REQUIRE(host.open() == grpc::OK);
    incarnations.push_back(host.opened.incarnation());
  }
  CHECK(incarnations[0] != incarnations[1]);
}

TEST_CASE("in any order of leases and releases, slabs start as zeros and keep what was written") {
  const TemporaryFile file;
  const bool in_file = GENERATE(false, true);
  const RunningNode node({in_file ? "--backing=" + file.path : "--zone=ram"});
  Host host(node, 1);
  REQUIRE(host.open() == grpc::OK);
  std::mt19937 random(1);
  std::map<std::uint64_t, std::pair<Bytes, char>> model;
  Bytes free = mib(16);
  for (char step = 1; step < 60; ++step) {
    const std::uint64_t slab = random() % 8;
    const Bytes size = mib(1 + random() % 5);
    if (const auto held = model.extract(slab)) {
      REQUIRE(host.read_page(slab) == std::string(kPageSize, held.mapped().second));
      REQUIRE(host.release(slab) == grpc::OK);
      free += held.mapped().first;
    } else if (size > free) {
      REQUIRE(host.lease(slab, size) == grpc::RESOURCE_EXHAUSTED);
    } else {
      REQUIRE(host.lease(slab, size) == grpc::OK);
      REQUIRE(host.read_page(slab) == kZeros);
      REQUIRE(host.write_page(slab, step));
      model[slab] = {size, step};
      free -= size;
    }
    REQUIRE(host.renew() == grpc::OK);
    REQUIRE(host.state.free_bytes() == free.count);
  }
}

TEST_CASE("a slab is out of reach of other hosts, and of its own once released") {
  const RunningNode node;
  Host owner(node, 1);
  Host other(node, 2);
  Host mistaken(node, 1, "another secret!!");
  REQUIRE(owner.open() == grpc::OK);
  REQUIRE(other.open() == grpc::OK);
  REQUIRE(owner.lease(1, mib(2)) == grpc::OK);

  CHECK(mistaken.open() == grpc::PERMISSION_DENIED);
  CHECK(mistaken.close() == grpc::PERMISSION_DENIED);
  CHECK_FALSE(other.read_page(1).has_value());
  CHECK(other.release(1) == grpc::OK);
  CHECK(owner.read_page(1) == kZeros);
  REQUIRE(owner.release(1) == grpc::OK);
  CHECK_FALSE(owner.read_page(1).has_value());
}

TEST_CASE("a request past a limit is refused, and costs nothing") {
  const RunningNode node({"--max-sessions=1", "--capacity=64M"});
  CHECK(Host(node, 1, "short").open() == grpc::INVALID_ARGUMENT);
  Host host(node, 1);
  CHECK(host.lease(1, mib(2)) == grpc::NOT_FOUND);
  REQUIRE(host.open() == grpc::OK);
  CHECK(Host(node, 2).open() == grpc::RESOURCE_EXHAUSTED);
  for (const Bytes size : {Bytes{0}, Bytes{5000}, gib(2), Bytes{UINT64_MAX - 4095}}) {
    CHECK(host.lease(1, size) == grpc::INVALID_ARGUMENT);
  }
  CHECK(host.lease(1, mib(2), true) == grpc::FAILED_PRECONDITION);
  CHECK(
      mentions(call_encoded(node, "/far.v1.Node/Open", std::string(mib(5).count, 'x')), "larger"));
  REQUIRE(host.renew() == grpc::OK);
  CHECK(host.state.free_bytes() == mib(64).count);
}

TEST_CASE("a session that starts again has a new challenge, so its old proofs are worthless") {
  const RunningNode node;
  Host host(node, 1);
  REQUIRE(host.open() == grpc::OK);
  const std::uint64_t first = host.opened.challenge();
  REQUIRE(host.open() == grpc::OK);
  CHECK(host.opened.challenge() == first);
  REQUIRE(host.close() == grpc::OK);
  REQUIRE(host.open() == grpc::OK);
  REQUIRE(host.lease(1, mib(2)) == grpc::OK);
  CHECK(host.read_page(1) == kZeros);
  host.opened.set_challenge(first);
  CHECK_FALSE(host.read_page(1).has_value());
}

TEST_CASE("a silent host loses its leases, and one that renews keeps them") {
  RunningNode node({"--lease=1"});
  Host silent(node, 1);
  Host steady(node, 2);
  for (Host* host : {&steady, &silent}) {
    REQUIRE(host->open() == grpc::OK);
    REQUIRE(host->lease(1, mib(8)) == grpc::OK);
  }
  REQUIRE(eventually([&] { return steady.renew() != grpc::OK || steady.state.free_bytes() > 0; }));
  CHECK(steady.state.free_bytes() == mib(8).count);
  CHECK(steady.read_page(1) == kZeros);
  CHECK(silent.renew() == grpc::NOT_FOUND);
  CHECK_FALSE(silent.read_page(1).has_value());
  CHECK(mentions(node.log(), R"(host "test\x0ahost" has been silent)"));
}

TEST_CASE("time for which the node itself was stopped does not expire a lease") {
  const RunningNode node({"--lease=1"});
  Host host(node, 1);
  REQUIRE(host.open() == grpc::OK);
  ::kill(node.pid(), SIGSTOP);
  std::this_thread::sleep_for(1700ms);
  ::kill(node.pid(), SIGCONT);
  std::this_thread::sleep_for(50ms);
  CHECK(host.renew() == grpc::OK);
}

TEST_CASE("after SIGTERM a node asks to be drained, still serves, and exits once it is empty") {
  RunningNode node;
  Host host(node, 1);
  REQUIRE(host.open() == grpc::OK);
  REQUIRE(host.lease(1, mib(2)) == grpc::OK);
  CHECK(health_of(node) == "serving");

  ::kill(node.pid(), SIGTERM);
  REQUIRE(eventually([&] { return host.renew() == grpc::OK && host.state.draining(); }));
  CHECK(health_of(node) == "not serving");
  CHECK(host.lease(2, mib(2)) == grpc::RESOURCE_EXHAUSTED);
  CHECK(host.read_page(1) == kZeros);
  CHECK(host.release(1) == grpc::OK);
  CHECK(node.exit_code() == 0);
}

TEST_CASE("a node that is not drained stops at its limit, a second signal or SIGINT") {
  const auto [limit, signals] = GENERATE(table<std::string, std::vector<int>>(
      {{"1", {SIGTERM}}, {"600", {SIGTERM, SIGTERM}}, {"600", {SIGINT}}}));
  RunningNode node({"--drain-limit", limit});
  Host host(node, 1);
  REQUIRE(host.open() == grpc::OK);
  REQUIRE(host.lease(1, mib(2)) == grpc::OK);
  for (const int signal : signals) {
    ::kill(node.pid(), signal);
    REQUIRE(eventually([&] { return host.renew() != grpc::OK || host.state.draining(); }));
  }
  CHECK(node.exit_code() == 0);
  CHECK(mentions(node.log(), "stopping with 2 MiB leased"));
}

TEST_CASE("reflection lists the node's services") {
  const RunningNode node;
  const std::string list_services("\x3a\x01*");
  const std::string reply = call_encoded(
      node, "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", list_services);
  CHECK(mentions(reply, "far.v1.Node"));
  CHECK(mentions(reply, "grpc.health.v1.Health"));
}

TEST_CASE("a backing file takes disk space when a slab is leased, and holds its pages") {
  const TemporaryFile file;
  RunningNode node({"--backing", file.path});
  Host host(node, 1);
  REQUIRE(host.open() == grpc::OK);
  CHECK(host.opened.file_backed());
  CHECK(file.allocated() < mib(1));
  REQUIRE(host.lease(1, mib(4)) == grpc::OK);
  CHECK(file.allocated() >= mib(4));
  REQUIRE(host.write_page(1, 'q'));
  CHECK(contents(file.path).find(std::string(kPageSize, 'q')) != std::string::npos);
  REQUIRE(host.release(1) == grpc::OK);
  CHECK(file.allocated() < mib(1));
  ::kill(node.pid(), SIGTERM);
  CHECK(node.exit_code() == 0);
  CHECK(fs::file_size(file.path) == 0);
}

TEST_CASE("a backing file that cannot grow refuses the slab and loses nothing") {
  const TemporaryFile file;
  RunningNode node({"--backing", file.path}, [] {
    const rlimit limit{mib(8).count, mib(8).count};
    ::setrlimit(RLIMIT_FSIZE, &limit);
  });
  Host host(node, 1);
  REQUIRE(host.open() == grpc::OK);
  REQUIRE(host.lease(1, mib(4)) == grpc::OK);
  REQUIRE(host.write_page(1, 'k'));
  CHECK(host.lease(2, mib(4)) == grpc::RESOURCE_EXHAUSTED);
  CHECK(mentions(node.log(), "cannot allocate 4 MiB in " + file.path));
  CHECK(host.read_page(1) == std::string(kPageSize, 'k'));
}

TEST_CASE("a node takes over a killed node's file, but not a live one's or anyone else's") {
  const TemporaryFile file;
  {
    const RunningNode first({"--backing", file.path});
    Host host(first, 1);
    REQUIRE(host.open() == grpc::OK);
    REQUIRE(host.lease(1, mib(2)) == grpc::OK);
    REQUIRE(host.write_page(1, 'x'));
    RunningNode second({"--backing", file.path});
    CHECK(second.exit_code() == 1);
    CHECK(mentions(second.log(), "another process is using it"));
    CHECK(host.read_page(1) == std::string(kPageSize, 'x'));
  }
  {
    const RunningNode heir({"--backing", file.path});
    Host host(heir, 1);
    REQUIRE(host.open() == grpc::OK);
    REQUIRE(host.lease(1, mib(2)) == grpc::OK);
    CHECK(host.read_page(1) == kZeros);
  }
  std::ofstream(file.path) << "my thesis";
  RunningNode node({"--backing", file.path});
  CHECK(node.exit_code() == 1);
  CHECK(contents(file.path) == "my thesis");
}

TEST_CASE("a wrong flag is explained, and nothing starts") {
  const auto [flag, explanation] = GENERATE(table<std::string, std::string>({
      {"--listen=7000", "is not HOST:PORT"},
      {"--listen=127.0.0.1:70000", "port number up to 65535"},
      {"--capacty=1G", "did you mean --capacity?"},
      {"--capacity=lots", R"(--capacity: "lots" is not a size)"},
      {"--capacity=16", "give a unit"},
      {"--capacity=1000T", "give less, or add --backing FILE"},
      {"--data-address=192.0.2.7", "192.0.2.7 is beyond loopback; give --tls"},
      {"--lease=0", "from 1 to"},
      {"--log-level=warn", R"(did you mean "warning"?)"},
      {"--host-priority=db-1=8", "from 0, the lowest, to 7"},
      {"--host-priority==5", "name is missing"},
      {"--host-limit=db-1=64", "at least 2M"},
      {"--deny-host=db-1", "would match nobody"},
      {"--pool=a/b", "is not a name"},
      {"--tls=/nonexistent", "cannot read /nonexistent/ca.crt"},
      {"stray", "unexpected argument"},
  }));
  RunningNode node({flag});
  CHECK(node.address().empty());
  CHECK(node.exit_code() == 2);
  CHECK(mentions(node.log(), explanation));
}

TEST_CASE("opening a session again shuts out the links of earlier epochs") {
  const RunningNode node;
  Host host(node, 1);
  REQUIRE(host.open(2) == grpc::OK);
  REQUIRE(host.lease(1, mib(2)) == grpc::OK);
  // Each transfer has the next epoch, from one.
  CHECK_FALSE(host.write_page(1, 'a'));
  CHECK(host.read_page(1) == kZeros);
}

TEST_CASE("a second node cannot share a port") {
  const RunningNode first;
  RunningNode second({"--listen", first.address()});
  CHECK(second.exit_code() == 1);
  CHECK(mentions(second.log(), "cannot listen on " + first.address()));
}

TEST_CASE("an idle node uses under 1% of a core") {
  const RunningNode node;
  Host host(node, 1);
  REQUIRE(host.open() == grpc::OK);
  REQUIRE(host.lease(1, mib(2)) == grpc::OK);
  REQUIRE(host.write_page(1, 'a'));
  clockid_t clock = 0;
  REQUIRE(::clock_getcpuclockid(node.pid(), &clock) == 0);
  const auto used = [&] {
    timespec time{};
    REQUIRE(::clock_gettime(clock, &time) == 0);
    return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
  };
  std::this_thread::sleep_for(100ms);
  const auto before = used();
  std::this_thread::sleep_for(2s);
  CHECK(used() - before < 20ms);
}

}  // namespace
}  // namespace far::testing
