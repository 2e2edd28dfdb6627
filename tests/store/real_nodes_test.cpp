#include <fcntl.h>
#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <deque>
#include <fstream>
#include <random>
#include <sstream>
#include <thread>

#include "cli/process.h"
#include "tests/store/real_store_user.h"
#include "tests/support/catch.h"

namespace far::testing {
namespace {

using namespace std::chrono_literals;

/// Set in the emulated guest, where these tests run over Soft-RoCE.
const char* rdma_address() { return std::getenv("FAR_TEST_RDMA_ADDRESS"); }

class NodeProcess {
 public:
  explicit NodeProcess(const std::string& listen, const std::vector<std::string>& flags = {}) {
    process::Pipe ready = process::Pipe::open();
    pid_ = process::fork_child([&] {
      process::die_with_parent(SIGKILL);
      process::keep_across_exec(ready.writer);
      std::vector<std::string> command{
          FAR_MEMNODE,         "--listen",   listen,
          "--capacity=64M",    "--insecure", "--spin-us=0",
          "--log-level=error", "--ready-fd", std::to_string(ready.writer.get())};
      command.insert(command.end(), flags.begin(), flags.end());
      return process::execute(command).code;
    });
    ready.writer = Fd();
    process::wait_readable({ready.reader.get()}, 60s);
    address = process::read_available(ready.reader);
    REQUIRE(address.ends_with('\n'));
    address.pop_back();
  }
  NodeProcess(const NodeProcess&) = delete;
  NodeProcess& operator=(const NodeProcess&) = delete;
  ~NodeProcess() { kill(); }

  pid_t pid() const { return pid_; }
  void signal(int number) const { ::kill(pid_, number); }
  void kill() {
    if (pid_ == 0) return;
    signal(SIGKILL);
    process::wait_for(std::exchange(pid_, 0));
  }

  /// How often `text` occurs in all of its writable memory.
  std::size_t occurrences_of(std::string_view text) const {
    constexpr std::uint64_t kPresentOrSwapped = std::uint64_t{3} << 62U;
    const std::string folder = "/proc/" + std::to_string(pid_);
    const Fd memory(::open((folder + "/mem").c_str(), O_RDONLY));
    const Fd page_map(::open((folder + "/pagemap").c_str(), O_RDONLY));
    std::size_t count = 0;
    for (const auto& [first, end] : writable_pages(folder)) {
      std::vector<std::uint64_t> entries(end - first);
      REQUIRE(::pread(page_map.get(), entries.data(), entries.size() * 8, first * 8) >= 0);
      const auto in_use = [](std::uint64_t entry) { return (entry & kPresentOrSwapped) != 0; };
      for (auto run = std::ranges::find_if(entries, in_use); run != entries.end();) {
        const auto run_end = std::find_if_not(run, entries.end(), in_use);
        std::string bytes((run_end - run) * kPageSize, '\0');
        const auto start = static_cast<off_t>((first + (run - entries.begin())) * kPageSize);
        // A device's memory cannot be read.
        bytes.resize(std::max(::pread(memory.get(), bytes.data(), bytes.size(), start), 0L));
        for (auto at = bytes.find(text); at != std::string::npos; at = bytes.find(text, at + 1))
          ++count;
        run = std::find_if(run_end, entries.end(), in_use);
      }
    }
    return count;
  }

  std::string address;

 private:
  static std::vector<std::pair<std::uint64_t, std::uint64_t>> writable_pages(
      const std::string& folder) {
    std::vector<std::pair<std::uint64_t, std::uint64_t>> ranges;
    std::ifstream maps(folder + "/maps");
    for (std::string line; std::getline(maps, line);) {
      std::uint64_t first = 0;
      std::uint64_t end = 0;
      char dash = 0;
      std::string access;
      std::istringstream(line) >> std::hex >> first >> dash >> end >> access;
      // AddressSanitizer's shadow spans terabytes.
      if (access.starts_with("rw") && end - first < gib(4).count) {
        ranges.emplace_back(first / kPageSize, end / kPageSize);
      }
    }
    return ranges;
  }

  pid_t pid_ = 0;
};

class RealUser : public RealStoreUser {
 public:
  RealUser(std::size_t node_count, std::size_t replicas) {
    const std::string host = rdma_address() != nullptr ? rdma_address() : "127.0.0.1";
    while (nodes.size() < node_count) {
      options.memnodes.push_back(nodes.emplace_back(host + ":0").address);
    }
    options.replicas = replicas;
    options.state_dir = directory_.path;
    options.slab_size = mib(2);
    options.write_buffer = mib(2);
    options.open_timeout = 30s;
  }
  RealUser(const RealUser&) = delete;
  RealUser& operator=(const RealUser&) = delete;
  ~RealUser() override { store.reset(); }

  NodeStatus node(std::size_t index) const {
    const StoreStatus status = store->status();
    return *std::ranges::find(status.nodes, nodes[index].address, &NodeStatus::address);
  }

  std::deque<NodeProcess> nodes;

 private:
  TemporaryDirectory directory_;
};

/// Root is bound by its limit on locked memory only without this capability. It goes before any
/// test, as the kernel refuses an RDMA descriptor once its opener's credentials have changed.
bool drop_ipc_lock() noexcept {
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
  std::array<__user_cap_data_struct, 2> sets{};
  ::syscall(SYS_capget, &header, sets.data());
  sets[0].effective &= ~CAP_TO_MASK(CAP_IPC_LOCK);
  // The second is for the nodes.
  return ::syscall(SYS_capset, &header, sets.data()) == 0 &&
         ::prctl(PR_CAPBSET_DROP, CAP_IPC_LOCK) == 0;
}

const bool kLimitBinds = rdma_address() != nullptr && drop_ipc_lock();

/// Zero stands for this process.
void limit_locked_memory(pid_t pid, rlim_t bytes) {
  REQUIRE(kLimitBinds);
  const rlimit limit{bytes, RLIM_INFINITY};
  REQUIRE(::prlimit(pid, RLIMIT_MEMLOCK, &limit, nullptr) == 0);
}

TEST_CASE("a real node at its locked-memory limit serves TCP until that is raised", "[.rdma]") {
  RealUser user(1, 1);
  // Room for one slab.
  limit_locked_memory(user.nodes[0].pid(), mib(3).count);
  user.start();
  user.wait_until([&] { return user.store->transport() == "rdma"; });
  const auto pages = user.write(to_pages(mib(3)));
  REQUIRE(pages.size() == to_pages(mib(3)).count);
  user.wait_until_healthy();
  CHECK(user.store->transport() == "tcp");
  limit_locked_memory(user.nodes[0].pid(), RLIM_INFINITY);
  user.wait_until([&] { return user.store->transport() == "rdma"; });
  CHECK(user.read(pages));
  CHECK(user.node(0).read == mib(3));
  CHECK(user.node(0).link_failures == 0);
}

TEST_CASE("a host at its locked-memory limit uses TCP until that is raised", "[.rdma]") {
  RealUser user(1, 1);
  limit_locked_memory(0, mib(1).count);
  user.start();
  const auto pages = user.write(to_pages(mib(1)));
  user.wait_until_healthy();
  CHECK(user.store->transport() == "tcp");
  limit_locked_memory(0, RLIM_INFINITY);
  user.wait_until([&] { return user.store->transport() == "rdma"; });
  CHECK(user.read(pages));
  CHECK(user.node(0).read == mib(1));
}

TEST_CASE("pages go to real nodes, come back, and give their space up") {
  RealUser user(2, 1);
  user.start();
  CHECK_FALSE(user.store->why_no_node());
  CHECK(user.store->transport() == (rdma_address() != nullptr ? "rdma" : "tcp"));
  const auto pages = user.write(to_pages(mib(12)));
  user.wait_until_healthy();
  CHECK(user.read(pages));
  CHECK(user.node(0).read >= mib(2));
  CHECK(user.node(0).read + user.node(1).read == mib(12));

  user.release(pages);
  user.wait_until([&] { return user.node(0).free + user.node(1).free == mib(128); });
}

TEST_CASE("pages go to a node's data address, and use RDMA if only that has a device") {
  RealUser user(0, 1);
  const std::string data = rdma_address() != nullptr ? rdma_address() : "127.0.0.2";
  user.options.memnodes = {
      user.nodes.emplace_back("127.0.0.1:0", std::vector{"--data-address=" + data}).address};
  user.start();
  REQUIRE_FALSE(user.store->why_no_node());
  // On a busy machine the first RDMA link may miss its deadline.
  const std::string expected = rdma_address() != nullptr ? "rdma" : "tcp";
  user.wait_until([&] { return user.store->transport() == expected; });
  const auto pages = user.write(to_pages(mib(1)));
  user.wait_until_healthy();
  CHECK(user.read(pages));
  CHECK(user.node(0).read == mib(1));
}

TEST_CASE("lines come from real nodes, which see only ciphertext if asked") {
  RealUser user(2, 1);
  const bool encrypt = GENERATE(false, true);
  user.options.encryption = encrypt ? Encryption::always : Encryption::never;
  user.options.movers = encrypt ? 0 : 2;
  user.marker = "Xanadu's safe opens at 31-4-15";
  user.start();
  std::mt19937 random(1);
  for (const std::uint64_t size : {64U, 256U, 2048U}) {
    user.line = Bytes{size};
    const auto pages = user.write(to_pages(mib(1)));
    user.wait_until_healthy();
    auto lines = lines_of(pages, user.line);
    std::ranges::shuffle(lines, random);
    lines.resize(512);
    CHECK(user.read_lines(lines) == lines.size());
    CHECK(user.read(pages));
  }
  const auto found = [&](std::size_t node) { return user.nodes[node].occurrences_of(user.marker); };
  CHECK((found(0) + found(1) == 0) == encrypt);
}

TEST_CASE("a new store reads what the last one left, over another transport too") {
  RealUser user(1, 1);
  user.options.transport = TransportChoice::tcp;
  user.start();
  const auto pages = user.write(to_pages(mib(6)));
  REQUIRE(user.store->status().buffered > Pages{});
  user.options.transport = TransportChoice::automatic;
  user.start(pages);
  user.wait_until_healthy();
  CHECK(user.read(pages));
  CHECK(user.store->transport() == (rdma_address() != nullptr ? "rdma" : "tcp"));
  user.start(pages);
  CHECK(user.read(pages));

  user.store->close();
  user.options.state_dir.clear();
  user.start();
  CHECK(user.node(0).free == mib(64));
}

TEST_CASE("a marker reaches a node's memory only unencrypted, and leaves with its slab") {
  RealUser user(1, 1);
  const NodeProcess& node = user.nodes[0];
  const std::string marker = "Xanadu's safe opens at 31-4-15";
  const bool encrypt = GENERATE(false, true);
  user.options.encryption = encrypt ? Encryption::always : Encryption::never;
  user.marker = marker;
  user.start();
  CHECK(user.store->transport() == (rdma_address() != nullptr ? "rdma" : "tcp"));
  const auto pages = user.write(to_pages(mib(1)));
  user.wait_until_healthy();
  REQUIRE(user.node(0).written == mib(1));
  const std::size_t found = node.occurrences_of(marker);
  CHECK((encrypt ? found == 0 : found >= pages.size()));

  user.start(pages);
  CHECK(user.read(pages));
  CHECK(user.node(0).read == mib(1));
  user.store->close();
  user.store.reset();
  // The connections' own buffers are freed, not cleared.
  if (found > 0) CHECK(node.occurrences_of(marker) < 16);
}

TEST_CASE("with two replicas, pages outlive one real node after another") {
  RealUser user(3, 2);
  user.start();
  auto pages = user.write(to_pages(mib(8)));
  user.wait_until_healthy();

  user.nodes[0].kill();
  CHECK(user.read(pages));
  user.nodes.emplace_back(user.nodes[0].address);
  user.wait_until([&] { return user.node(0).link_failures > 0; });
  user.wait_until_healthy();
  CHECK(user.store->status().copied > Pages{});

  user.nodes[1].signal(SIGSTOP);
  for (const Stored& page : user.write(to_pages(mib(4)))) pages.push_back(page);
  CHECK(user.read(pages));
  user.nodes[1].kill();
  user.wait_until([&] { return user.node(1).health == NodeHealth::down; });
  user.wait_until_healthy();

  user.nodes[2].kill();
  CHECK(user.read(pages));
}

TEST_CASE("a real node that is told to end hands its pages over first") {
  RealUser user(2, 1);
  user.start();
  const auto pages = user.write(to_pages(mib(8)));
  user.wait_until_healthy();
  // Whichever connected first may have them all.
  const std::size_t fuller = user.node(0).used > user.node(1).used ? 0 : 1;
  REQUIRE(user.node(fuller).used > Bytes{});
  user.nodes[fuller].signal(SIGTERM);
  user.wait_until([&] { return user.node(fuller).health == NodeHealth::down; });
  CHECK(user.node(fuller).leased == Bytes{});
  CHECK(user.read(pages));
}

TEST_CASE("a daemon that is killed at any instruction loses no page") {
  RealUser user(2, 2);
  std::mt19937 random(1);
  for (int life = 0; life < (rdma_address() != nullptr ? 5 : 40); ++life) {
    process::Pipe checked = process::Pipe::open();
    const pid_t pid = process::fork_child([&] {
      process::die_with_parent(SIGKILL);
      process::keep_across_exec(checked.writer);
      return process::execute({FAR_STORE_CHURN, std::to_string(checked.writer.get()),
                               user.options.state_dir, life % 5 < 2 ? "plain" : "encrypt",
                               user.nodes[0].address, user.nodes[1].address})
          .code;
    });
    checked.writer = Fd();
    // Some die while they create or recover the state, and the others while they write.
    const bool early = life % 4 == 0;
    if (!early) process::wait_readable({checked.reader.get()}, 60s);
    std::this_thread::sleep_for(std::chrono::microseconds(random() % 30'000));
    ::kill(pid, SIGKILL);
    process::wait_for(pid);
    if (!early) REQUIRE(process::read_available(checked.reader) == "all pages are right\n");
  }
}

TEST_CASE("a store whose node is gone opens, and says why it has none") {
  RealUser user(1, 1);
  user.nodes[0].kill();
  user.start();
  CHECK(user.store->why_no_node().value_or("").starts_with(user.nodes[0].address));
}

}  // namespace
}  // namespace far::testing
