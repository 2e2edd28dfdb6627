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

/// With write and read, since the sandbox allows no call that can pass a descriptor.
void say(const UnixSocket& link, const auto& message) {
  if (::write(link.fd().get(), &message, sizeof message) != sizeof message) ::_exit(0);
}

void answer(const UnixSocket& link, Explorer& explorer, const Request& request) {
  Findings findings{.run = request.run};
  std::size_t batch = kFirstFindings;
  // The last findings always have the last miss, which fard may leave out.
  findings.ending = explorer.run(request, [&](const Miss& miss) {
    if (findings.count == batch) {
      say(link, findings);
      findings.count = 0;
      batch = findings.pages.size();
    }
    findings.pages[findings.count++] = miss.page;
  });
  findings.is_last = 1;
  say(link, findings);
  if (findings.ending.leads_on == 0) explorer.learn_shortcuts();
}

}  // namespace

void interpret(const UnixSocket& link, ProcessPages& pages) {
  Outcome outcome;
  // A thread is waiting whenever it has work.
  static_cast<void>(set_scheduling(Scheduling::prompt));
  try {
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
      pages.check_for_swap();
      doubted_at = now;
    }
    answer(link, explorer, request);
  }
  ::_exit(0);
}

}  // namespace far::runahead
