#include "tests/pager/simulated_interpreter.h"

namespace far::testing {
namespace {

using namespace std::chrono_literals;
using runahead::Findings;

constexpr std::size_t kMostStrays = 64;

}  // namespace

std::optional<runahead::Registers> SimulatedInterpreter::registers_of(std::uint32_t thread,
                                                                      PageNumber /*page*/) {
  if (world_.one_in(16)) return {};
  // Many instructions, so that runs go on after a few have been turned off.
  return runahead::Registers{.general = {thread}, .instruction = world_.pick(64)};
}

bool SimulatedInterpreter::ask(const runahead::Request& request) {
  interlude_();
  is_used_ = true;
  if (request.most_pages == 0) throw Error("the pager asks for a pass that may name nothing");
  if (presence() == nullptr) {
    table_ = Mapping::anonymous(Bytes{sizeof(runahead::PresenceTable)});
    return false;
  }
  if (world_.one_in(32)) return false;
  world_.trace(program_.kernel.identity, "run ahead");
  world_.saw("a later pass is asked for", request.pass > 0);
  world_.saw("a run that always leads on goes on", request.run == endless_run_ && request.pass > 2);
  world_.saw("several runs are under way", request.run < last_run_);
  world_.saw("a forked child runs ahead", program_.is_child);
  last_run_ = std::max(last_run_, request.run);
  if (request.pass == 0 && world_.one_in(16)) endless_run_ = request.run;

  // A run that ends at its deadline uses up the credit of many, so those are rare.
  if (world_.saw("an interpreter is silent", world_.one_in(64))) return true;
  if (world_.saw("an interpreter dies in mid-run", world_.one_in(128))) return end(), true;
  const bool is_late = world_.saw("an interpreter is late", world_.one_in(64));
  const Instant when = world_.within(is_late ? 80ms : 30us);
  if (world_.saw("an interpreter talks without end", world_.one_in(64)))
    talks_until_ = world_.within(4ms);
  for (std::size_t count = world_.one_in(4) ? 1 + world_.pick(4) : 0; count > 0; --count)
    planned_.emplace(world_.within(30us), nonsense(request.run));
  foresee(request, when);
  return true;
}

void SimulatedInterpreter::foresee(const runahead::Request& request, Instant when) {
  const auto thread = static_cast<std::uint32_t>(request.registers.general[0]);
  Findings findings{.run = request.run};
  std::uint32_t named = 0;
  for (const PageNumber page : program_.next_touches(thread)) {
    if (program_.kernel[page].present || named == request.most_pages) continue;
    if (findings.count == findings.pages.size() || (findings.count > 0 && world_.one_in(4))) {
      planned_.emplace(when, findings);
      findings.count = 0;
      when += Duration(world_.pick(Duration(10us).count()));
    }
    findings.pages.at(findings.count++) = page;
    ++named;
  }
  world_.saw("an interpreter foresees rightly", named > 1);
  findings.is_last = 1;
  findings.ending = {request.run == endless_run_ || world_.one_in(4), named == request.most_pages};
  planned_.emplace(when, findings);
}

PageNumber SimulatedInterpreter::any_page() {
  const PageRange whole = program_.kernel.whole();
  const PageNumber inside = whole.first + Pages{world_.pick(whole.size().count)};
  if (!world_.one_in(4)) return inside;
  // The second shares a place in the presence table with a page of the heap.
  const std::array strays{inside + kParkingOffset,
                          inside + Pages{1ULL << 32U},
                          PageNumber{},
                          whole.end,
                          kUserSpace.end,
                          PageNumber{UINT64_MAX},
                          PageNumber{world_.pick(UINT64_MAX)}};
  if (strays_.size() == kMostStrays) strays_.pop_front();
  world_.saw("an interpreter names a page that cannot exist");
  return strays_.emplace_back(strays.at(world_.pick(strays.size())));
}

Findings SimulatedInterpreter::nonsense(std::uint32_t run) {
  const auto any_byte = [&] { return static_cast<std::uint8_t>(world_.pick(256)); };
  Findings findings{.run = run, .count = static_cast<std::uint8_t>(world_.pick(4))};
  if (world_.saw("an interpreter answers another run", world_.one_in(4)))
    findings.run = world_.one_in(2) ? run + world_.pick(5) - 2 : world_.pick(UINT32_MAX);
  if (world_.one_in(4)) findings.count = any_byte();
  world_.saw("an interpreter gives a wrong count", findings.count > findings.pages.size());
  if (world_.one_in(4)) findings.is_last = any_byte();
  if (world_.one_in(2)) findings.ending = {any_byte(), any_byte()};
  for (PageNumber& page : findings.pages) page = any_page();
  return findings;
}

bool SimulatedInterpreter::has_spoken() {
  const auto end = planned_.upper_bound(world_.now());
  const bool has_news = end != planned_.begin();
  for (auto each = planned_.begin(); each != end; each = planned_.erase(each))
    said_.push_back(each->second);
  return has_news;
}

bool SimulatedInterpreter::hear(Findings& findings) {
  if (said_.empty() && world_.now() < talks_until_) return findings = nonsense(last_run_), true;
  interlude_();
  if (said_.empty()) return false;
  findings = said_.front();
  said_.pop_front();
  return true;
}

void SimulatedInterpreter::release_unused() {
  if (std::exchange(is_used_, false)) return;
  world_.saw("an idle interpreter is ended", presence() != nullptr);
  end();
}

void SimulatedInterpreter::end() {
  table_ = {};
  planned_.clear();
  said_.clear();
  talks_until_ = {};
}

void SimulatedInterpreter::check_presence(const Process& process) {
  const runahead::PresenceTable* table = presence();
  if (table == nullptr) return;
  SimulatedKernel& kernel = program_.kernel;
  // The pager cannot know of a change before it has read the event.
  const bool is_up_to_date = kernel.check_quiet().ok() && process.fence.may_serve();
  const auto check = [&](PageNumber page) {
    if (table->find(page) != Whereabouts::local) return;
    const bool is_heap =
        kernel.whole().contains(page) &&
        (is_up_to_date && !program_.is_contested(page) ? kernel[page].area.registered
                                                       : process.regions.find(page) != nullptr);
    if (!is_heap)
      throw Error("process {}: page {} is called local, and is not heap", kernel.identity,
                  page.index);
    seen_local_ = page;
  };
  if (const std::optional<PageNumber> last = std::exchange(seen_local_, {}))
    world_.saw("a page that was called local is unmapped", !kernel[*last].mapped());
  for (PageNumber page = kernel.whole().first; page < kernel.whole().end; ++page) check(page);
  for (const PageNumber page : strays_) check(page);
  world_.saw("the presence table calls a page local", seen_local_.has_value());
}

}  // namespace far::testing
