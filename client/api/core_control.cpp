#include "base/log.h"
#include "client/api/control.h"
#include "client/api/patience.h"

namespace far::api {
namespace {

[[noreturn]] void refuse_unknown_core() {
  throw Refusal(Refusal::Kind::not_found,
                "fard keeps no pages of yours for that file; far core lists those that it keeps");
}

bool is_marked(const Process& process) {
  return process.channel() != nullptr && process.channel()->crash.mark != shim::CoreMark{};
}

}  // namespace

bool Control::may_read(const CoreFacts& core) const {
  return caller_.reaches({core.user, core.pod}) && (caller_.user == 0 || caller_.user == core.user);
}

std::vector<PlacedCore> Control::cores() const {
  const auto all_of = [](Worker::Parts& parts) {
    parts.pager.drop_ended();
    std::vector<CoreFacts> all = parts.pager.cores().list();
    for (const auto& process : parts.pager.roster().processes()) {
      if (process && is_marked(*process)) all.push_back(CoreFacts::of(*process));
    }
    return all;
  };
  std::vector<std::future<std::vector<CoreFacts>>> answers;
  for (std::size_t place = 0; place < workers_.shared.size() + workers_.tenants.size(); ++place) {
    answers.emplace_back();
    if (!worker_at(place).is_swamped()) answers.back() = worker_at(place).call(all_of);
  }
  std::vector<PlacedCore> found;
  const Instant deadline = Clock::now() + kPatience;
  for (std::size_t place = 0; place < answers.size(); ++place) {
    // A tenant that waits for its own nodes must not hide everyone else's cores.
    auto& answer = answers[place];
    if (!answer.valid() || answer.wait_until(deadline) != std::future_status::ready) continue;
    for (CoreFacts& core : answer.get()) {
      if (may_read(core)) found.push_back({place, std::move(core)});
    }
  }
  return found;
}

template <typename Work>
auto Control::with_core(const CoreKey& key, Work work) const {
  if (key.worker >= workers_.shared.size() + workers_.tenants.size()) refuse_unknown_core();
  using Answer = std::invoke_result_t<Work, KeptCores&, const CoreFacts&>;
  const auto if_allowed = [*this, key, work](Worker::Parts& parts) -> std::optional<Answer> {
    const CoreFacts* core = parts.pager.cores().open(key.mark);
    if (core == nullptr || !may_read(*core)) return {};
    return work(parts.pager.cores(), *core);
  };
  std::optional<Answer> answer = await(responsive(worker_at(key.worker)).call(if_allowed));
  if (!answer) refuse_unknown_core();
  return std::move(*answer);
}

shim::LastMove Control::open_core(const CoreKey& key) const {
  if (key.worker >= workers_.shared.size() + workers_.tenants.size()) refuse_unknown_core();
  await(responsive(worker_at(key.worker)).call([*this, key](Worker::Parts& parts) {
    for (const auto& process : parts.pager.roster().processes()) {
      if (process && is_marked(*process) && process->channel()->crash.mark.matches(key.mark) &&
          may_read(CoreFacts::of(*process))) {
        parts.pager.cores().keep_running(*process);
      }
    }
  }));
  return with_core(key, [](KeptCores&, const CoreFacts& core) { return core.last_move; });
}

CoreChunk Control::read_core(const CoreKey& key, PageNumber from) const {
  try {
    return await(with_core(key, [key, from](KeptCores& cores, const CoreFacts&) {
      return cores.read(key.mark, from);
    }));
  } catch (const Error& error) {
    throw Refusal(Refusal::Kind::impossible, error.what());
  }
}

void Control::close_core(const CoreKey& key) const {
  with_core(key, [key](KeptCores& cores, const CoreFacts&) {
    cores.release(key.mark);
    return true;
  });
  log::info("user {} completed core {:08x}", caller_.user, key.mark.id);
}

}  // namespace far::api
