#include "client/api/user_server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/server_posix.h>
#include <cmath>
#include <cstring>

#include "client/daemon/kernel/interpreter_link.h"
#include "proto/daemon.grpc.pb.h"

namespace far::api {
namespace {

constexpr int kMostThreads = 16;
constexpr int kMostCallsOnConnection = 16;
constexpr int kLongestRequest = 4096;

void fill(v1::Counters& out, const SectionCounters& counters) {
  out.set_faults(counters.faults);
  out.set_remote_faults(counters.remote_faults);
  out.set_fetched_bytes(counters.fetched_bytes().count);
  out.set_prefetched_bytes(to_bytes(counters.prefetched).count);
  out.set_written_bytes(counters.written_bytes().count);
  out.set_evicted_bytes(to_bytes(counters.evicted).count);
  out.set_stall_seconds(std::chrono::duration<double>(counters.stall).count());
  out.set_runahead_pages(counters.runahead_pages.count);
  out.set_runahead_runs(counters.runahead_runs);
  out.set_runahead_seconds(std::chrono::duration<double>(counters.runahead_time).count());
  out.set_line_fetched_bytes(counters.line_fetched.count);
  out.set_merged_bytes(to_bytes(counters.merged).count);
}

void fill(v1::SectionStatus& out, const SectionSnapshot& section) {
  out.set_name(section.name);
  out.set_line_bytes(section.line.count);
  out.set_size_bytes(section.sized ? to_bytes(section.limit).count : 0);
  out.set_local_bytes(to_bytes(section.local).count);
  fill(*out.mutable_counters(), section.counters);
}

void fill(v1::JobStatus& out, const JobSnapshot& job) {
  out.set_id(format_job_id(job.id));
  out.set_name(job.name);
  out.set_command(job.command);
  out.set_user(job.user);
  out.set_processes(static_cast<std::uint32_t>(job.processes));
  out.set_local_budget_bytes(to_bytes(job.budget).count);
  out.set_local_bytes(to_bytes(job.local).count);
  out.set_peak_local_bytes(to_bytes(job.peak).count);
  out.set_peak_resident_bytes(job.peak_resident.count);
  out.set_remote_bytes(to_bytes(job.remote).count);
  out.set_reserved_bytes(to_bytes(job.reserved).count);
  out.set_lost_pages(job.lost.count);
  out.set_recalled(job.recalled);
  out.set_home(job.home);
  out.set_recall_failure(job.recall_failure);
  out.set_held_up_bytes(to_bytes(job.held_up).count);
  out.set_automatic_budget(job.is_automatic);
  out.set_max_stall_percent(job.max_stall.millionths / double{percent(1).millionths});
  out.set_peak_unmovable_bytes((job.stays_local_peak.total() - job.stays_local_peak.file).count);
  out.set_peak_file_bytes(job.stays_local_peak.file.count);
  fill(*out.mutable_counters(), job.counters);
  for (const SectionSnapshot& section : job.sections) fill(*out.add_sections(), section);
  for (const std::string& warning : job.warnings) out.add_warnings(warning);
}

void fill(v1::MemoryNodeStatus& out, const NodeStatus& node) {
  using Out = v1::MemoryNodeStatus;
  constexpr std::array kHealths{Out::CONNECTING, Out::UP, Out::SUSPECT, Out::DOWN};
  constexpr std::array kDrains{Out::NONE, Out::MOVING, Out::DONE, Out::REFUSED};
  out.set_address(node.address);
  out.set_name(node.name);
  out.set_zone(node.zone);
  out.set_pool(node.pool);
  out.set_tls(node.tls);
  out.set_transport(node.transport);
  out.set_health(kHealths.at(static_cast<std::size_t>(node.health)));
  out.set_drain(kDrains.at(static_cast<std::size_t>(node.drain)));
  out.set_problem(node.problem);
  out.set_file_backed(node.file_backed);
  out.set_capacity_bytes(node.capacity.count);
  out.set_free_bytes(node.free.count);
  out.set_leased_bytes(node.leased.count);
  out.set_used_bytes(node.used.count);
  out.set_read_bytes(node.read.count);
  out.set_written_bytes(node.written.count);
}

void fill(v1::HostStatus& out, const HostSnapshot& host) {
  out.set_daemon_version(FAR_VERSION);
  for (const JobSnapshot& job : host.jobs) fill(*out.add_jobs(), job);
  for (const NodeStatus& node : host.store.nodes) fill(*out.add_nodes(), node);
  out.set_degraded(host.store.short_of_replicas + host.store.unreachable > Pages{});
  out.set_pages_short_of_replicas(host.store.short_of_replicas.count);
  out.set_unreachable_pages(host.store.unreachable.count);
  out.set_why_no_room(host.store.why_no_room);
  out.set_runahead_problem(why_runahead_fails());
}

/// Throws Refusal.
Percentage checked_percentage(double count, Percentage most) {
  const double millionths = std::round(count * percent(1).millionths);
  if (millionths >= 0 && millionths <= most.millionths) {
    return {static_cast<std::uint32_t>(millionths)};
  }
  throw Refusal(Refusal::Kind::invalid, "{} is not a percentage from 0 to {}", count,
                most.millionths / percent(1).millionths);
}

JobSnapshot set_budget(const Control& control, const v1::SetBudgetRequest& request) {
  const std::string& job = request.job();
  switch (request.budget_case()) {
    case v1::SetBudgetRequest::kLocalPercent:
      return control.set_budget(job, checked_percentage(request.local_percent(), percent(100)));
    case v1::SetBudgetRequest::kMaxStallPercent:
      return control.set_automatic(
          job, checked_percentage(request.max_stall_percent(), shim::kMostStall));
    default:
      return control.set_budget(job, Bytes{request.local_bytes()});
  }
}

void fill(v1::SampleReply& out, const JobSamples& samples) {
  const auto bytes = std::as_bytes(std::span(samples.batch.samples));
  out.set_session(samples.batch.session);
  out.set_version(Sample::kVersion);
  out.set_samples(bytes.data(), bytes.size());
  out.set_peak_heap_bytes(to_bytes(samples.batch.peak_heap).count);
  out.set_waited_seconds(std::chrono::duration<double>(samples.batch.waited).count());
  fill(*out.mutable_job(), samples.job);
}

/// Throws Refusal.
CoreKey key_of(const v1::CoreRequest& request) {
  CoreKey key{.worker = request.worker()};
  if (request.mark().size() != sizeof key.mark) {
    throw Refusal(Refusal::Kind::invalid, "a core's mark has 24 bytes");
  }
  std::memcpy(&key.mark, request.mark().data(), sizeof key.mark);
  return key;
}

v1::CoreList to_message(const std::vector<LocatedCore>& cores) {
  v1::CoreList list;
  for (const auto& [worker, core] : cores) {
    v1::CoreStatus& out = *list.add_cores();
    out.set_id(format_job_id(core.id));
    out.set_job(format_job_id(core.job));
    out.set_user(core.user);
    out.set_pid(core.pid);
    out.set_directory(core.directory);
    out.set_command(core.command);
    out.set_running(core.running);
    out.set_remote_bytes(to_bytes(core.size).count);
    out.set_seconds_left(std::max(core.kept_until - Clock::now(), Duration{}) /
                         std::chrono::seconds(1));
    out.set_mark_address(core.mark_page.address());
    out.set_worker(static_cast<std::uint32_t>(worker));
  }
  return list;
}

v1::CoreMove to_message(const shim::LastMove& move) {
  v1::CoreMove out;
  out.set_source_address(move.source.first.address());
  out.set_target_address(move.target.address());
  out.set_bytes(move.source.length());
  return out;
}

v1::CoreChunk to_message(const CoreChunk& chunk) {
  constexpr std::array kPresences{v1::CorePage::MISSING, v1::CorePage::UNKNOWN,
                                  v1::CorePage::PRESENT};
  v1::CoreChunk out;
  for (std::size_t index = 0; index < chunk.pages.size(); ++index) {
    v1::CorePage& page = *out.add_pages();
    page.set_address(chunk.pages[index].number.address());
    page.set_presence(kPresences.at(static_cast<std::size_t>(chunk.pages[index].presence)));
    page.set_content(&chunk.bytes[index * kPageSize], kPageSize);
  }
  out.set_lost_pages(chunk.lost.count);
  out.set_next_address(chunk.next.value_or(PageNumber{}).address());
  return out;
}

template <typename Work>
grpc::Status answer(Work work) {
  constexpr std::array kCodes{grpc::NOT_FOUND, grpc::INVALID_ARGUMENT, grpc::PERMISSION_DENIED,
                              grpc::FAILED_PRECONDITION, grpc::UNAVAILABLE};
  try {
    work();
    return grpc::Status::OK;
  } catch (const Refusal& refusal) {
    return {kCodes.at(static_cast<std::size_t>(refusal.kind)), refusal.what()};
  } catch (const std::exception& error) {
    return {grpc::INTERNAL, error.what()};
  }
}

class Service final : public v1::Daemon::Service {
 public:
  explicit Service(const Control& control) : control_(control) {}

  grpc::Status GetStatus(grpc::ServerContext*, const v1::GetStatusRequest*,
                         v1::HostStatus* reply) override {
    return answer([&] { fill(*reply, control_.status()); });
  }

  grpc::Status SetBudget(grpc::ServerContext*, const v1::SetBudgetRequest* request,
                         v1::JobStatus* reply) override {
    return answer([&] { fill(*reply, set_budget(control_, *request)); });
  }

  grpc::Status SampleJob(grpc::ServerContext*, const v1::SampleRequest* request,
                         v1::SampleReply* reply) override {
    return answer([&] {
      fill(*reply, control_.sample(request->job(), request->session(), request->last()));
    });
  }

  grpc::Status Recall(grpc::ServerContext*, const v1::RecallRequest* request,
                      v1::JobStatus* reply) override {
    return answer([&] { fill(*reply, control_.recall(request->job())); });
  }

  grpc::Status Drain(grpc::ServerContext*, const v1::DrainRequest* request,
                     v1::DrainReply*) override {
    return answer([&] { control_.drain(request->node()); });
  }

  grpc::Status UndoDrain(grpc::ServerContext*, const v1::DrainRequest* request,
                         v1::DrainReply*) override {
    return answer([&] { control_.undo_drain(request->node()); });
  }

  grpc::Status ListCores(grpc::ServerContext*, const v1::ListCoresRequest*,
                         v1::CoreList* reply) override {
    return answer([&] { *reply = to_message(control_.cores()); });
  }

  grpc::Status OpenCore(grpc::ServerContext*, const v1::CoreRequest* request,
                        v1::CoreMove* reply) override {
    return answer([&] { *reply = to_message(control_.open_core(key_of(*request))); });
  }

  grpc::Status ReadCore(grpc::ServerContext*, const v1::CoreRequest* request,
                        v1::CoreChunk* reply) override {
    const PageNumber from = PageNumber::containing(request->from_address());
    return answer([&] { *reply = to_message(control_.read_core(key_of(*request), from)); });
  }

  grpc::Status CloseCore(grpc::ServerContext*, const v1::CoreRequest* request,
                         v1::CloseCoreReply*) override {
    return answer([&] { control_.close_core(key_of(*request)); });
  }

 private:
  Control control_;
};

}  // namespace

struct UserServer::Parts {
  explicit Parts(const Control& control) : service(control) {}

  Service service;
  std::unique_ptr<grpc::Server> server;
};

UserServer::UserServer(const Control& control) : parts_(std::make_unique<Parts>(control)) {
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();

  grpc::ServerBuilder builder;
  builder.SetResourceQuota(grpc::ResourceQuota().SetMaxThreads(kMostThreads));
  builder.SetMaxReceiveMessageSize(kLongestRequest);
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, kMostCallsOnConnection);
  builder.RegisterService(&parts_->service);
  parts_->server = builder.BuildAndStart();
  if (!parts_->server) throw Error("cannot start a gRPC server");
  parts_->server->GetHealthCheckService()->SetServingStatus(v1::Daemon::service_full_name(), true);
}

UserServer::~UserServer() { parts_->server->Shutdown(std::chrono::system_clock::now()); }

void UserServer::serve(Fd connection) {
  grpc::AddInsecureChannelFromFd(parts_->server.get(), connection.release());
}

}  // namespace far::api
