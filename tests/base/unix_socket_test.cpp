#include "base/unix_socket.h"

#include <fcntl.h>

#include <filesystem>
#include <random>
#include <vector>

#include "base/error.h"
#include "tests/support/catch.h"

namespace far {
namespace {

namespace fs = std::filesystem;

struct Connection {
  ~Connection() { fs::remove(path); }

  std::string path = fs::temp_directory_path() / ("far-socket-test-" + std::to_string(::getpid()));
  UnixSocket listener = require(UnixSocket::listen(path, 0660), "listen");
  UnixSocket client = require(UnixSocket::connect(path, 1), "connect");
  UnixSocket server = require(listener.accept(), "accept");
  std::array<std::byte, 256> buffer{};
};

std::ptrdiff_t open_descriptors() {
  return std::distance(fs::directory_iterator("/proc/self/fd"), fs::directory_iterator());
}

TEST_CASE_METHOD(Connection, "messages keep their bytes and their boundaries") {
  std::mt19937 dice(1);
  for (int round = 0; round < 100; ++round) {
    std::vector<std::vector<std::byte>> messages(1 + dice() % 4);
    for (auto& message : messages) {
      message.resize(1 + dice() % buffer.size());
      std::ranges::generate(message, [&] { return static_cast<std::byte>(dice()); });
      REQUIRE(client.send(message).ok());
    }
    for (const auto& message : messages) {
      const std::size_t size = require(server.receive(buffer), "receive").size;
      REQUIRE(std::ranges::equal(std::span(buffer).first(size), message));
    }
  }
}

TEST_CASE_METHOD(Connection, "a descriptor arrives open on the same file, and closes on exec") {
  std::array<int, 2> ends{};
  REQUIRE(::pipe(ends.data()) == 0);
  const Fd reader(ends[0]);
  const Fd writer(ends[1]);
  REQUIRE(client.send(buffer, std::array{writer.get()}).ok());
  const auto received = require(server.receive(buffer), "receive");
  CHECK_FALSE(received.descriptors[1].valid());
  CHECK(::fcntl(received.descriptors[0].get(), F_GETFD) == FD_CLOEXEC);
  REQUIRE(::write(received.descriptors[0].get(), "x", 1) == 1);
  char letter = 0;
  CHECK((::read(reader.get(), &letter, 1) == 1 && letter == 'x'));
}

TEST_CASE_METHOD(Connection, "a message that does not fit is refused, and leaks no descriptor") {
  const std::ptrdiff_t before = open_descriptors();
  REQUIRE(client.send(buffer, std::array{client.fd().get()}).ok());
  CHECK(server.receive(std::span(buffer).first(255)).status().code == EMSGSIZE);
  CHECK(open_descriptors() == before);
  const std::vector<int> too_many(UnixSocket::kMostDescriptors + 1, client.fd().get());
  CHECK(client.send(buffer, too_many).code == EMSGSIZE);
}

TEST_CASE_METHOD(Connection, "a server never blocks, and a client waits only for its patience") {
  CHECK(listener.accept().status().code == EAGAIN);
  CHECK(server.receive(buffer).status().code == EAGAIN);
  CHECK(client.receive(buffer).status().code == EAGAIN);
}

TEST_CASE_METHOD(Connection, "a closed peer is an empty message or an error, never a signal") {
  client = UnixSocket();
  CHECK(require(server.receive(buffer), "receive").size == 0);
  CHECK(server.send(buffer).code == EPIPE);
}

TEST_CASE_METHOD(Connection, "a listener has the mode it was given, and knows who connected") {
  CHECK(fs::status(path).permissions() == static_cast<fs::perms>(0660));
  const UnixSocket::Peer peer = require(server.peer(), "identify the peer");
  CHECK((peer.pid == ::getpid() && peer.uid == ::geteuid()));
}

TEST_CASE_METHOD(Connection, "a path that cannot be used says why") {
  CHECK(UnixSocket::listen(path, 0600).status().code == EADDRINUSE);
  CHECK(UnixSocket::connect(path + "-absent", 1).status().code == ENOENT);
  CHECK(UnixSocket::connect("", 1).status().code == ENOENT);
  CHECK(UnixSocket::connect(path + std::string(108, 'x'), 1).status().code == ENAMETOOLONG);
  listener = UnixSocket();
  CHECK(UnixSocket::connect(path, 1).status().code == ECONNREFUSED);
}

}  // namespace
}  // namespace far
