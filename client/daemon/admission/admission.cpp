#include "client/daemon/admission/admission.h"

#include "base/log.h"
#include "base/text.h"
#include "client/daemon/reports/stats_json.h"

namespace far {
namespace {

/// `far run` tries again ten times a second.
constexpr Duration kLongestHolderAbsence = std::chrono::seconds(3);

std::unique_ptr<shim::Welcome> welcome_to(const Job& job) {
  auto welcome = std::make_unique<shim::Welcome>();
  welcome->local = to_bytes(job.budget());
  welcome->key = job.record.hello.key;
  for (const Section& section : job.sections) {
    welcome->section_names.at(welcome->section_count++).assign(section.config.name);
    if (section.config.offload) welcome->offloads = 1;
  }
  for (std::uint32_t index = 1; index < job.sections.size(); ++index) {
    const std::optional<SectionMatch>& match = job.sections[index].config.match;
    if (!match) continue;
    for (const std::uint64_t context : match->contexts) {
      welcome->contexts.at(welcome->context_count++) = {context, welcome->rule_count};
    }
    shim::Rule& rule = welcome->rules.at(welcome->rule_count++);
    rule = {.min_size = match->min_size, .max_size = match->max_size, .section = index};
    rule.site.assign(match->site);
  }
  return welcome;
}

void reply(const UntrustedSocket& socket, const auto& message) {
  static_cast<void>(socket.send(shim::encode(message)));
}

shim::Refusal refusal_for(std::string_view reason) {
  shim::Refusal refusal;
  refusal.reason.assign(reason);
  return refusal;
}

}  // namespace

void refuse(const UntrustedSocket& socket, std::string_view reason) {
  socket.send_last(shim::encode(refusal_for(reason)));
}

void Admission::recover(const Inheritance& inherited) {
  recovered_at_ = Clock::now();
  for (Job* job : pager_.jobs().all()) {
    keys_.list(*job, worker_);
    if (!job->record.held) continue;
    JobRegistry::hold(*job);
    awaited_.push_back(job);
  }
  takeover_.start(inherited);
}

void Admission::tend_jobs() {
  if (Clock::now() - recovered_at_ > kLongestHolderAbsence) {
    for (Job* job : std::exchange(awaited_, {})) release(*job);
  }
  for (Job* job : pager_.jobs().all()) job->save_figures();
  health_.review(Clock::now());
  update_reservations();
}

void Admission::update_reservations() {
  Reservations::Wishes wishes;
  for (const auto& [number, holder] : holders_) {
    if (holder.reserving == Pages{}) continue;
    wishes[holder.job] = std::max(wishes[holder.job], holder.reserving);
  }
  reservations_.update(wishes);
}

void Admission::release(Job& job) {
  job.set_held(job.connections() > 1);
  pager_.jobs().release(job);
}

void Admission::admit(Caller caller) {
  try {
    caller.hello ? greet(caller) : resume(caller);
  } catch (const Error& error) {
    log::debug("refused user {}: {}", caller.user, error.what());
    refuse(caller.socket, error.what());
  }
}

void Admission::greet(Caller& caller) {
  Job& job = budgets_.open_job(caller.user, *caller.hello, caller.pod);
  keys_.list(job, worker_);
  job.set_held(true);
  const bool is_guest = caller.hello->entry == shim::Entry::by_key;
  if (!is_guest && std::erase(awaited_, &job) > 0) release(job);
  const std::uint32_t number = ++next_holder_;
  if (caller.socket.send(shim::encode(*welcome_to(job)), std::array{device_.get()}).ok() &&
      poller_.add(caller.socket.fd().get(), PollKey{PollKey::Kind::caller, number}.packed()).ok()) {
    holders_.try_emplace(number, std::move(caller.socket), job).first->second.is_guest = is_guest;
  } else {
    release(job);
  }
}

void Admission::resume(Caller& caller) {
  Process* process = pager_.processes().find(caller.resume.token);
  if (process == nullptr) {
    const auto cause = pager_.processes().why_lost(caller.resume.token);
    throw cause ? Error("fard has lost this process, since {}", *cause)
                : Error("{}", kUnknownProcess);
  }
  // Only now, so that a stranger's descriptors never enter this process.
  std::array<std::byte, sizeof(shim::Resume)> packet{};
  Result<UntrustedSocket::Received> message = caller.socket.receive(packet, process->job.user);
  // With no answer, it tries again. While many return at once, its descriptors may find no room.
  if (message.status().code == EMSGSIZE) return;
  UntrustedSocket::Received received = require(std::move(message), "take the descriptors");
  if (takeover_.on_return(*process, received.descriptors)) connect(*process, caller.socket);
}

void Admission::connect(Process& process, UntrustedSocket& socket) {
  KernelSpace::Ban& ban = bans_[process.job.user];
  if (!ban) ban = std::make_shared<Instant>();
  KernelSpace::of(process).share_ban(ban);
  process.mirror.edit()->has_channel = true;
  KernelSpace::of(process).connect(socket, process.record.token, device_);
  process.mirror.edit()->channel_identity = KernelSpace::of(process).channel_identity();
  pager_.on_nudge(process.id);
}

void Admission::on_caller(std::uint32_t number) {
  const auto found = holders_.find(number);
  if (found == holders_.end()) return;
  JobHolder& holder = found->second;
  std::array<std::byte, std::max({sizeof(shim::Attach), sizeof(shim::Reserve),
                                  sizeof(shim::AskTrace), sizeof(shim::AskHealth)})>
      buffer{};
  Result<UntrustedSocket::Received> received = holder.socket.receive(buffer, holder.job->user);
  if (received.status().code == EAGAIN) return;
  const auto packet = std::span(buffer).first(received->size);
  if (answer(holder, packet)) return;

  if (holder.traces) holder.job->trace.reset();
  poller_.remove(holder.socket.fd().get());
  try {
    if (shim::Attach request; shim::decode(packet, request)) {
      attach(holder, request, received->descriptors[0]);
    }
  } catch (const Error& error) {
    refuse(holder.socket, error.what());
  }
  release(*holder.job);
  holders_.erase(found);
}

bool Admission::answer(JobHolder& holder, std::span<const std::byte> packet) {
  if (shim::AskPass ask; shim::decode(packet, ask)) {
    holder.is_guest = true;
    return holder.socket.send(shim::encode(shim::Pass{.key = holder.job->record.hello.key})).ok();
  }
  if (holder.is_guest) return false;
  if (shim::AskStats stats; shim::decode(packet, stats)) {
    send_stats(holder);
  } else if (shim::AskHealth question; shim::decode(packet, question)) {
    reply(holder.socket, *health_.answer(*holder.job, question));
  } else if (shim::Reserve request; shim::decode(packet, request)) {
    reserve(holder, request.size);
  } else if (shim::AskTrace trace; shim::decode(packet, trace)) {
    send_trace(holder, trace);
  } else if (shim::AskCores cores; shim::decode(packet, cores)) {
    pager_.drop_ended(holder.job);
    reply(holder.socket, pager_.cores().of_job(*holder.job));
  } else {
    return false;
  }
  return true;
}

void Admission::attach(JobHolder& holder, const shim::Attach& request, UntrustedFd& descriptor) {
  Userfault userfault(descriptor.take_userfault());
  if (!userfault.fd().valid()) throw Error("the message carries no userfaultfd");
  // This works once only, so the descriptor cannot be one that another process is served by.
  require(userfault.handshake(Userfault::Events::all), "set up the userfaultfd");
  require(userfault.watch(PageRange::of(request.identity, Pages{1}), Userfault::Mode::paged),
          "register the process");
  holder.job->want_short_lines(request.lines);
  Process& process = pager_.attach(
      *holder.job, std::make_unique<KernelSpace>(poller_, std::move(userfault)), request.identity);
  connect(process, holder.socket);
  log::debug("{}: a process attached", process.job.label);
}

void Admission::send_stats(const JobHolder& holder) {
  health_.review(Clock::now());
  auto stats = std::make_unique<shim::Stats>();
  stats->processes = static_cast<std::uint32_t>(holder.job->processes());
  stats->json.assign(stats_json(take_snapshot(*holder.job, pager_), store_));
  reply(holder.socket, *stats);
}

void Admission::send_trace(JobHolder& holder, const shim::AskTrace& ask) {
  Job& job = *holder.job;
  if (!holder.traces && job.trace) {
    return reply(holder.socket, refusal_for("it is being profiled already"));
  }
  if (!std::exchange(holder.traces, true)) job.trace = std::make_unique<TraceLog>();
  for (const auto& probe :
       std::span(ask.probes).first(std::min(ask.probe_count, ask.probes.size()))) {
    pager_.probe(job, probe);
  }
  const auto answer = std::make_unique<shim::Trace>();
  answer->nanoseconds = std::chrono::nanoseconds(Clock::now().time_since_epoch()).count();
  job.trace->take(*answer);
  reply(holder.socket, *answer);
}

void Admission::reserve(JobHolder& holder, Bytes size) {
  holder.reserving = to_pages(std::min(size, to_bytes(kUserSpace.size())));
  std::optional<std::string> why = holder.job->quota.why_not_reserve(holder.reserving);
  if (!why) {
    update_reservations();
    why = reservations_.why_unmet();
  }
  if (why) {
    holder.reserving = {};
    update_reservations();
    const std::string reason = fmt::format("cannot reserve {}: {}", format_size(size), *why);
    return reply(holder.socket, refusal_for(reason));
  }
  const shim::Reserved answer{.missing = to_bytes(reservations_.missing())};
  if (answer.missing == Bytes{}) holder.job->reserve(std::exchange(holder.reserving, {}));
  reply(holder.socket, answer);
}

void Admission::on_evictor(ProcessId id) {
  Process* process = pager_.processes().find(id);
  if (process == nullptr || !process->space || !process->space->connected()) return;
  if (KernelSpace::of(*process).hear_evictor()) {
    pager_.on_nudge(id);
  } else {
    pager_.on_disconnect(id);
  }
}

}  // namespace far
