#include "runahead/interpreter.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/scheduling.h"
#include "runahead/explorer.h"
#include "runahead/sandbox.h"

namespace far::runahead {
namespace {

/// Code that has changed gives wrong hints for at most this long.
constexpr Duration kCodeLifetime = std::chrono::milliseconds(100);
/// The first few go at once, so that the link is not idle meanwhile.
constexpr std::size_t kFirstFindings = 8;

int dbg = -1; // DBG
/// With write and read, since the sandbox allows no call that can pass a descriptor.
void say(const UnixSocket& link, const auto& message) {
  if (::write(link.fd().get(), &message, sizeof message) != sizeof message) ::_exit(0);
}

Duration thread_cpu_time_() { return dbg >= 0 ? thread_cpu_time() : Duration{}; } // DBG
void answer(const UnixSocket& link, Explorer& explorer, const Request& request) {
  Findings findings{.run = request.run};
  std::size_t batch = kFirstFindings;
  auto t0 = thread_cpu_time_(); auto s0 = explorer.steps_, c0 = explorer.memory_.calls(), d0 = explorer.code_.bytes_decoded(); int n = 0; // DBG
  if (explorer.trace_ >= 0) ::close(explorer.trace_); // DBG
  explorer.trace_ = dbg >= 0 && request.pass == 0 && getenv("RATRACE") && request.run % atoi(getenv("RATRACE")) == 0 ? ::open(("/tmp/me/tr" + std::to_string(request.run)).c_str(), O_WRONLY | O_CREAT | O_TRUNC, 0666) : -1; // DBG
  // The last findings always have the last miss, which fard may leave out.
  findings.ending = explorer.run(request, [&](const Miss& miss) {
    ++n; // DBG
    if (findings.count == batch) {
      say(link, findings);
      findings.count = 0;
      batch = findings.pages.size();
    }
    findings.pages[findings.count++] = miss.page;
  });
  if (dbg >= 0) dprintf(dbg, "%lx most %u named %d steps %lu calls %lu dec %lu us %ld end %lx why %d pass %u\n", request.registers.instruction, request.most_pages, n, explorer.steps_ - s0, explorer.memory_.calls() - c0, explorer.code_.bytes_decoded() - d0, (thread_cpu_time_() - t0).count() / 1000, explorer.last_, explorer.why_, request.pass); // DBG
  findings.is_last = 1;
  say(link, findings);
  explorer.dbg_ = dbg < 0 ? -1 : dbg + 1; // DBG
  if (findings.ending.leads_on == 0) explorer.learn_shortcuts();
}

}  // namespace

void interpret(const UnixSocket& link, ProcessPages& pages) {
  Outcome outcome;
  // A thread is waiting whenever it has work.
  static_cast<void>(set_scheduling(Scheduling::prompt));
  try {
    if (getenv("RADBG")) dbg = ::open("/tmp/ra.log", O_WRONLY | O_CREAT | O_APPEND, 0666), ::dup2(::open("/tmp/me/learn.log", O_WRONLY | O_CREAT | O_TRUNC, 0666), dbg + 1); else // DBG
    enter_sandbox({link.fd().get(), pages.descriptors()[0], pages.descriptors()[1]});
  } catch (const Error& error) {
    outcome.problem.assign(error.what());
  }
  say(link, outcome);
  if (outcome.problem.size > 0) ::_exit(1);

  Explorer explorer(pages);
  Instant doubted_at;
  for (Request request; ::read(link.fd().get(), &request, sizeof request) == sizeof request;) {
    if (const Instant now = Clock::now(); now - doubted_at > kCodeLifetime) {
      explorer.doubt_code();
      doubted_at = now;
    }
    answer(link, explorer, request);
  }
  ::_exit(0);
}

}  // namespace far::runahead
