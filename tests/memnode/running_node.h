#pragma once

#include <grpcpp/channel.h>

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/tls_identity.h"
#include "cli/process.h"
#include "proto/node.grpc.pb.h"
#include "transport/link.h"

namespace far::testing {

/// Polls `condition` for up to half a minute, and says whether it came true.
bool eventually(const std::function<bool()>& condition);

/// The real far-memnode, in a process of its own that ends with this object.
class RunningNode {
 public:
  /// `flags` override a loopback address and a capacity of 16M. `before_exec` runs in the child.
  explicit RunningNode(const std::vector<std::string>& flags = {},
                       const std::function<void()>& before_exec = {});
  RunningNode(const RunningNode&) = delete;
  RunningNode& operator=(const RunningNode&) = delete;
  ~RunningNode();

  /// Empty if the node refused to start.
  const std::string& address() const { return address_; }
  pid_t pid() const { return pid_; }
  std::shared_ptr<grpc::Channel> channel(const std::optional<TlsIdentity>& identity = {}) const;
  std::string log();
  bool is_running();
  /// Waits for the node to end; -1 if it does not, or dies of a signal.
  int exit_code();

 private:
  process::Pipe log_pipe_ = process::Pipe::open();
  std::string log_;
  std::string address_;
  pid_t pid_ = 0;
  std::optional<int> status_;
};

/// One host's session with a node.
class Host {
 public:
  Host(const RunningNode& node, std::uint64_t id, const std::string& secret = "sixteen letters!");
  Host(const RunningNode& node, std::uint64_t id, const TlsIdentity& identity);

  grpc::StatusCode open(std::uint64_t least_epoch = 0);
  grpc::StatusCode renew(std::uint32_t requests_wanted = 0);
  grpc::StatusCode lease(std::uint64_t slab, Bytes size, bool rdma = false);
  grpc::StatusCode borrow(const v1::BorrowRequest& request);
  grpc::StatusCode run(const v1::RunRequest& request, v1::RunReply& reply);
  grpc::StatusCode release(std::uint64_t slab);
  grpc::StatusCode close();

  /// These move the first page of a slab over TCP. A failed read gives nothing.
  bool write_page(std::uint64_t slab, char filler) {
    return write_page(slab, std::string(kPageSize, filler));
  }
  bool write_page(std::uint64_t slab, std::string page);
  std::optional<std::string> read_page(std::uint64_t slab);

  /// From the latest replies.
  v1::OpenReply opened;
  v1::NodeState state;
  std::string refusal;

 private:
  template <typename Request, typename Reply, typename Method>
  grpc::StatusCode call(Method method, Request request, Reply& reply);
  bool transfer(transport::Operation operation, std::uint64_t slab, std::string& page);

  std::unique_ptr<v1::Node::Stub> stub_;
  v1::Session session_;
  std::uint64_t epoch_ = 0;
};

}  // namespace far::testing
