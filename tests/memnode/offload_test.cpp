// What a node's sandbox does with code that misbehaves.

#include <fmt/format.h>
#include <sys/syscall.h>

#include <filesystem>
#include <fstream>
#include <future>

#include "base/ocb.h"
#include "proto/offload_job.h"
#include "tests/memnode/running_node.h"
#include "tests/support/catch.h"

namespace far::testing {
namespace {

using Catch::Contains;
using namespace std::string_view_literals;

// Each is an offload::Body that takes `input` from values[1].
/// values[0] = *input
constexpr auto kLoad = "\x48\x8b\x47\x08\x48\x8b\x00\x48\x89\x07\x48\x89\xf0\xc3"sv;
/// *input = input
constexpr auto kStore = "\x48\x8b\x47\x08\x48\x89\x00\x48\x89\xf0\xc3"sv;
/// syscall(input)
constexpr auto kSystemCall = "\x48\x8b\x47\x08\x0f\x05\x48\x89\xf0\xc3"sv;
constexpr auto kUnknownInstruction = "\x0f\x0b"sv;
constexpr auto kEndlessLoop = "\xeb\xfe"sv;
constexpr auto kEndlessRecursion = "\xe8\xfb\xff\xff\xff"sv;

constexpr std::uint64_t kAddress = 0x5000'0000;
constexpr std::uint64_t kWord = 0x6161'6161'6161'6161;

/// A host has one sealed page of 'a' on the node, which its calls see at kAddress.
struct Offloading {
  explicit Offloading(const char* seconds = "--offload-seconds=60")
      : node({"--allow-offload", "--offload-memory=4M", seconds}) {
    std::string page(kPageSize, 'a');
    auto* bytes = reinterpret_cast<std::byte*>(page.data());
    Ocb cipher;
    cipher.set_key(key);
    pages[0].tag = cipher.seal(pages[0].nonce, bytes, bytes);
    REQUIRE((host.open() == grpc::OK && host.lease(1, mib(2)) == grpc::OK));
    REQUIRE(host.write_page(1, page));
  }

  /// Gives values[0], unless the node refuses.
  std::optional<std::uint64_t> run(Host& caller, std::string_view code, std::uint64_t input = 0) {
    job.values[1] = input;
    const offload::Slice slice{0, 1};
    v1::RunRequest request;
    request.set_job(&job, sizeof job);
    request.set_image(code.data(), code.size());
    request.set_slices(&slice, sizeof slice);
    request.set_pages(pages.data(), pages.size() * sizeof pages[0]);
    request.add_slab_ids(1);
    request.add_keys(key.data(), key.size());
    v1::RunReply reply;
    if (caller.run(request, reply) != grpc::OK) return std::nullopt;
    auto rest = std::as_bytes(std::span(reply.outcomes()));
    return offload::ParsedOutcome::take(job.shape, rest).value().state[0];
  }

  std::string refusal_of(std::string_view code, std::uint64_t input = 0) {
    return run(host, code, input) ? "it ran" : host.refusal;
  }

  /// Its folder in /proc, or nothing.
  std::string sandbox() const {
    std::string child;
    for (const auto& task :
         std::filesystem::directory_iterator(fmt::format("/proc/{}/task", node.pid())))
      std::ifstream(task.path() / "children") >> child;
    return child.empty() ? child : "/proc/" + child;
  }

  RunningNode node;
  Host host{node, 1};
  Ocb::Key key{7};
  std::vector<offload::StoredPage> pages{
      {.page = PageNumber::containing(kAddress), .nonce = 5, .slab = 0}};
  offload::Job job{.mxcsr = 0x1f80, .shape = {.state_count = 1, .bits = {64}}};
};

TEST_CASE_METHOD(Offloading,
                 "code that crashes, strays or calls the kernel ends, and changes nothing") {
  REQUIRE(run(host, kLoad, kAddress) == kWord);
  CHECK_THAT(refusal_of(kUnknownInstruction), Contains("SIGILL"));
  CHECK_THAT(refusal_of(kEndlessRecursion), Contains("SIGSEGV"));
  CHECK_THAT(refusal_of(kStore, kAddress), Contains("SIGSEGV"));
  for (const std::uint64_t stray : {0UL, kAddress - 8, kAddress + kPageSize})
    CHECK_THAT(refusal_of(kLoad, stray), Contains("SIGSEGV"));
  for (const int call : {SYS_getpid, SYS_write, SYS_mmap, SYS_openat})
    CHECK_THAT(refusal_of(kSystemCall, call), Contains("SIGSYS"));
  CHECK_THAT(refusal_of(kSystemCall, SYS_exit_group), Contains("without a result"));
  CHECK(run(host, kLoad, kAddress) == kWord);
}

TEST_CASE_METHOD(Offloading, "a call sees only its own session's pages, as they were sealed") {
  REQUIRE(run(host, kLoad, kAddress) == kWord);
  Host other(node, 2);
  REQUIRE(other.open() == grpc::OK);
  CHECK_FALSE(run(other, kLoad, kAddress));
  CHECK_THAT(other.refusal, Contains("has not leased slab 1"));
  REQUIRE(host.write_page(1, 'b'));
  CHECK_THAT(refusal_of(kLoad, kAddress), Contains("damaged, or has changed"));
  // In the memory that held the page a moment ago.
  pages[0].slab = offload::StoredPage::kZeros;
  CHECK(run(host, kLoad, kAddress) == 0);
}

TEST_CASE_METHOD(Offloading, "a call for another CPU, or for too much memory, is refused") {
  SECTION("CPU") {
    job.shape.cpu_level = 9;
    CHECK_THAT(refusal_of(kLoad, kAddress), Contains("CPU is not an x86-64-v9"));
  }
  SECTION("memory") {
    while (pages.size() <= to_pages(mib(4)).count) pages.push_back({pages.back().page + Pages{1}});
    CHECK_THAT(refusal_of(kLoad, kAddress), Contains("--offload-memory"));
  }
}

TEST_CASE("an endless loop has no privilege, lets other hosts read, and is ended") {
  Offloading rig("--offload-seconds=3");
  Host other(rig.node, 2);
  REQUIRE(
      (other.open() == grpc::OK && other.lease(1, mib(2)) == grpc::OK && other.write_page(1, 'o')));
  auto refusal = std::async(std::launch::async, [&] { return rig.refusal_of(kEndlessLoop); });
  std::string folder;
  std::string status;
  REQUIRE(eventually([&] {
    folder = rig.sandbox();
    std::getline(std::ifstream(folder + "/status"), status, '\0');
    return status.find("Seccomp:\t2") != std::string::npos &&
           status.find("far-offload") != std::string::npos;
  }));
  CHECK(other.read_page(1) == std::string(kPageSize, 'o'));
  CHECK_THAT(status, Contains("CapPrm:\t0000000000000000") && Contains("NoNewPrivs:\t1") &&
                         !Contains("Uid:\t0"));
  if (::geteuid() == 0) {
    CHECK(std::filesystem::is_empty(folder + "/fd"));
    std::ifstream maps(folder + "/maps");
    for (std::string line; std::getline(maps, line);)
      CHECK((line.starts_with("2f000") || line.starts_with("50000000-50001000 r--") ||
             line.ends_with("[vsyscall]")));
  }
  CHECK(rig.sandbox() == folder);
  CHECK_THAT(refusal.get(), Contains("ran out of time"));
  CHECK(rig.sandbox().empty());
}

TEST_CASE("a node without --allow-offload runs nothing") {
  const RunningNode node;
  Host host(node, 1);
  REQUIRE(host.open() == grpc::OK);
  CHECK(host.opened.offload_runners() == 0);
  v1::RunReply reply;
  CHECK(host.run({}, reply) == grpc::PERMISSION_DENIED);
}

}  // namespace
}  // namespace far::testing
