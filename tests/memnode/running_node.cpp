#include "tests/memnode/running_node.h"

#include <sys/wait.h>

#include <thread>

#include "base/mapping.h"
#include "proto/node_channel.h"
#include "transport/proof.h"

namespace far::testing {

constexpr auto kTimeout = std::chrono::seconds(30);

bool eventually(const std::function<bool()>& condition) {
  const Instant deadline = Clock::now() + kTimeout;
  while (!condition()) {
    if (Clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return true;
}

RunningNode::RunningNode(const std::vector<std::string>& flags,
                         const std::function<void()>& before_exec) {
  auto ready = process::Pipe::open();
  std::vector<std::string> command{FAR_MEMNODE, "--listen=127.0.0.1:0", "--capacity=16M",
                                   "--ready-fd=" + std::to_string(ready.writer.get())};
  command.insert(command.end(), flags.begin(), flags.end());
  pid_ = process::fork_child([&] {
    process::die_with_parent(SIGKILL);
    process::keep_across_exec(ready.writer);
    ::dup2(log_pipe_.writer.get(), STDERR_FILENO);
    if (before_exec) before_exec();
    return process::execute(command).code;
  });
  ready.writer = {};
  process::wait_readable({ready.reader.get()}, kTimeout);
  address_ = process::read_available(ready.reader);
  if (!address_.empty()) address_.pop_back();
}

RunningNode::~RunningNode() {
  if (!is_running()) return;
  ::kill(pid_, SIGKILL);
  process::wait_for(pid_);
}

std::shared_ptr<grpc::Channel> RunningNode::channel(
    const std::optional<TlsIdentity>& identity) const {
  return open_node_channel("ipv4:" + address_, identity);
}

std::string RunningNode::log() { return log_ += process::read_available(log_pipe_.reader); }

bool RunningNode::is_running() {
  if (int status = 0; !status_ && ::waitpid(pid_, &status, WNOHANG) == pid_) status_ = status;
  return !status_;
}

int RunningNode::exit_code() {
  eventually([&] { return !is_running(); });
  return status_ && WIFEXITED(*status_) ? WEXITSTATUS(*status_) : -1;
}

Host::Host(const RunningNode& node, std::uint64_t id, const std::string& secret)
    : stub_(v1::Node::NewStub(node.channel())) {
  session_.set_id(id);
  session_.set_secret(secret);
}

Host::Host(const RunningNode& node, std::uint64_t id, const TlsIdentity& identity)
    : Host(node, id) {
  stub_ = v1::Node::NewStub(node.channel(identity));
}

template <typename Request, typename Reply, typename Method>
grpc::StatusCode Host::call(Method method, Request request, Reply& reply) {
  *request.mutable_session() = session_;
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + kTimeout);
  const grpc::Status status = std::invoke(method, *stub_, &context, request, &reply);
  refusal = status.error_message();
  return status.error_code();
}

grpc::StatusCode Host::open(std::uint64_t least_epoch) {
  v1::OpenRequest request;
  request.set_least_epoch(least_epoch);
  request.set_host_name("test\nhost");
  const auto code = call(&v1::Node::Stub::Open, request, opened);
  state = opened.state();
  return code;
}

grpc::StatusCode Host::renew(std::uint32_t requests_wanted) {
  v1::RenewRequest request;
  request.set_requests_wanted(requests_wanted);
  return call(&v1::Node::Stub::Renew, request, state);
}

grpc::StatusCode Host::lease(std::uint64_t slab, Bytes size, bool rdma) {
  v1::LeaseRequest request;
  request.set_slab_id(slab);
  request.set_size_bytes(size.count);
  request.set_rdma(rdma);
  v1::Slab reply;
  const auto code = call(&v1::Node::Stub::Lease, request, reply);
  state = reply.state();
  return code;
}

grpc::StatusCode Host::borrow(const v1::BorrowRequest& request) {
  v1::Slab reply;
  return call(&v1::Node::Stub::Borrow, request, reply);
}

grpc::StatusCode Host::run(const v1::RunRequest& request, v1::RunReply& reply) {
  return call(&v1::Node::Stub::Run, request, reply);
}

grpc::StatusCode Host::release(std::uint64_t slab) {
  v1::ReleaseRequest request;
  request.add_slab_ids(slab);
  return call(&v1::Node::Stub::Release, request, state);
}

grpc::StatusCode Host::close() { return call(&v1::Node::Stub::Close, v1::CloseRequest(), state); }

bool Host::write_page(std::uint64_t slab, std::string page) {
  return transfer(transport::Operation::write, slab, page);
}

std::optional<std::string> Host::read_page(std::uint64_t slab) {
  std::string page(kPageSize, '?');
  if (!transfer(transport::Operation::demand_read, slab, page)) return std::nullopt;
  return page;
}

bool Host::transfer(transport::Operation operation, std::uint64_t slab, std::string& page) {
  using State = transport::Link::State;
  const Mapping memory = Mapping::anonymous(Bytes{kPageSize});
  std::ranges::copy(page, memory.as<char>());
  const auto driver = transport::make_driver(transport::Kind::tcp);
  driver->add_memory(memory.bytes(), transport::Driver::Access::target);
  transport::Endpoint endpoint{.host = "127.0.0.1",
                               .port = static_cast<std::uint16_t>(opened.tcp_port()),
                               .session = session_.id(),
                               .epoch = ++epoch_};
  std::ranges::copy(session_.secret(), endpoint.secret.begin());
  endpoint.secret = transport::link_secret(endpoint.secret, opened.challenge());
  const auto link = driver->connect(endpoint);

  std::array<transport::Completion, 1> done;
  eventually([&] { return driver->poll(done) == 0 && link->state() != State::connecting; });
  const transport::Extent extent{{.id = slab}, Pages{0}, Pages{1}, memory.data()};
  if (!link->submit(operation, {&extent, 1}, 0)) return false;
  if (!eventually([&] { return driver->poll(done) == 1; })) return false;
  page.assign(memory.as<char>(), kPageSize);
  return done[0].status.ok();
}

}  // namespace far::testing
