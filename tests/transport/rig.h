#pragma once

#include <functional>
#include <map>
#include <vector>

#include "base/mapping.h"
#include "transport/server.h"

namespace far::transport::test {

/// TCP, and RDMA too where FAR_TEST_RDMA_ADDRESS gives a local device's address.
std::vector<Kind> kinds();
ServerOptions options_for(Kind kind);

/// Gives every word a value of its own.
void fill(std::span<std::byte> memory, std::uint64_t seed);
bool same(std::span<const std::byte> left, std::span<const std::byte> right);
bool all_zero(std::span<const std::byte> memory);
std::span<std::byte> pages_of(const Mapping& memory, std::uint64_t first, std::uint64_t count);
bool mentions(const std::string& text, std::string_view phrase);
/// What `action` throws, or nothing.
std::string error_of(const std::function<void()>& action);
/// The same, in a child process, which may give up its privileges.
std::string error_in_child(const std::function<void()>& action);

inline constexpr Pages kSlabPages{1024};

/// A server, in this process.
struct Node {
  explicit Node(Kind which) : Node(which, options_for(which)) {}
  Node(Kind which, const ServerOptions& options);

  /// Each is another host's.
  Endpoint open_session(std::uint64_t session) const;

  Kind kind;
  std::string address;
  std::unique_ptr<Server> server;
};

/// A session with a link that is up, one slab of filled pages, and as much zeroed local memory.
struct Client {
  Client(Node& its_node, std::uint64_t session);
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;
  ~Client();

  /// Polls, and sleeps on the driver's descriptor, so a lost wake-up fails the test.
  void run_until(const std::function<bool()>& condition);
  /// Returns once the link is up or broken.
  std::unique_ptr<Link> connect(const Endpoint& where);
  void reconnect();
  Extent extent(std::uint64_t offset, std::uint64_t size, std::uint64_t local_page) const;
  /// Returns the tag.
  std::uint64_t submit(Operation operation, const std::vector<Extent>& extents);
  Status await(std::uint64_t tag);
  Status transfer(Operation operation, const std::vector<Extent>& extents);
  /// Whether a page can be read, and is right.
  bool works();

  Node& node;
  Endpoint endpoint;
  Mapping slab = Mapping::anonymous(to_bytes(kSlabPages));
  Mapping local = Mapping::anonymous(to_bytes(kSlabPages));
  std::unique_ptr<Driver> driver;
  std::unique_ptr<Link> link;
  SlabKey key;
  std::uint64_t next_tag = 1;
  std::map<std::uint64_t, Status> finished;
};

}  // namespace far::transport::test
