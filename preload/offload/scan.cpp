#include "preload/offload/scan.h"

namespace far::shim::offloading {
namespace {

using namespace far::offload;

constexpr Bytes kLogSize = kib(256);
constexpr std::size_t kSmallLog = 2048;
constexpr Bytes kStartOfSearch = mib(2);
/// Paging is timed on so much, in one call of so many.
constexpr Bytes kSample = mib(1);
constexpr std::uint64_t kCallsForEachSample = 16;
/// Prefetching may keep up with a loop that takes so long for each page, but only once it is under
/// way. Such a loop is timed again, on more.
constexpr std::uint64_t kHidesLinkNs = 2000;
constexpr Bytes kWarmSample = mib(8);
/// Fewer missing pages are fetched in the time that it takes to start a sandbox.
constexpr Pages kFewestWorthSending = to_pages(mib(4));
constexpr Pages kFairTrial = to_pages(mib(32));

std::uint64_t magnitude(std::int64_t step) {
  return step < 0 ? -static_cast<std::uint64_t>(step) : step;
}

bool meets(ByteRange store, std::span<const ByteRange> reads) {
  return std::ranges::any_of(reads, [&](ByteRange read) {
    return store.address < read.address + read.size && read.address < store.address + store.size;
  });
}

/// Leaves a kernel at its first store into what it reads. From there on it would see stale values,
/// on which it could crash the program.
class GuardedLog : public Log {
 public:
  GuardedLog(std::span<std::byte> room, std::span<const ByteRange> reads)
      : Log{place_in}, writer_(room), reads_(reads) {}

  /// Nothing after such a store.
  __attribute__((noinline)) std::optional<std::uint64_t> run(Body body, Values& values,
                                                             std::uint64_t count) {
    if (__builtin_setjmp(exit_.data()) != 0) return std::nullopt;
    return body(&values, count, this);
  }
  std::span<const std::byte> bytes() const { return writer_.bytes(); }

 private:
  __attribute__((noinline)) static std::byte* place_in(Log* log, std::uint64_t address,
                                                       std::uint64_t size) {
    auto& self = *static_cast<GuardedLog*>(log);
    if (meets({address, size}, self.reads_)) __builtin_longjmp(self.exit_.data(), 1);
    return self.writer_.place(&self.writer_, address, size);
  }

  LogWriter writer_;
  std::span<const ByteRange> reads_;
  std::array<void*, 5> exit_{};
};

}  // namespace

void Scan::advance() {
  if (kernel_.shape.most_logged > kSmallLog) return;
  for (ByteRange* next = read_.data(); const Stream& stream : streams()) {
    // A loop that ends early may have no real bound.
    call_.count = std::min(call_.count, (std::uint64_t{1} << 44U) /
                                            std::max<std::uint64_t>(magnitude(stream.step), 1));
    const std::optional<ByteRange> span = span_of(stream, {0, call_.count + 1});
    if (!span) return;
    *next++ = *span;
    stride_ += magnitude(stream.step);
  }
  if (stride_ == 0 || call_.count == 0) return;
  // Most searches end soon, and must not pay for a look at all that they might read.
  if (kernel_.shape.may_end_early != 0) {
    std::array<std::uint64_t, kSmallLog / 8> room;
    log_ = std::as_writable_bytes(std::span(room));
    if (!run_here(iterations_in(kStartOfSearch))) return;
  }
  if (++costs_.calls % kCallsForEachSample == 0) costs_.paged = 0;
  while (call_.count > 0) {
    const Undisturbed undisturbed;
    const Scratch room(kernel_.shape.most_logged > 0 ? kLogSize.count : 0);
    log_ = room.bytes();
    if (log_.size() < kernel_.shape.most_logged || !take_window()) return;
  }
}

std::optional<Scan::Survey> Scan::survey(std::uint64_t count) const {
  const Presence presence;
  Survey found{.local_run = count};
  for (const Stream& stream : streams()) {
    if (stream.step == 0) continue;
    const PageRange range = pages_of(span_of(stream, {0, count}).value_or(ByteRange{}));
    PageNumber page = range.first;
    std::uint64_t nearest = UINT64_MAX;
    const auto note = [&](bool is_missing) {
      if (is_missing) {
        found.missing += Pages{1};
        nearest = std::min(
            nearest,
            (stream.step > 0 ? page - range.first : range.end - page - Pages{1}).count * kPageSize);
      }
      ++page;
    };
    if (!presence.for_each(range, note)) return {};
    found.local_run = std::min(found.local_run, nearest / magnitude(stream.step));
  }
  return found;
}

bool Scan::take_window() {
  const std::uint64_t count = iterations_in(kOffloadWindow);
  const std::optional<Survey> found = survey(count);
  if (!found) return false;
  if (found->missing < kFewestWorthSending) return count < call_.count && run_here(count);
  if (is_forced()) return offload(count, found->missing);
  if (costs_.paged == 0) return run_here(found->local_run) && measure();
  // A node must first decrypt what it computes on, and has other hosts to serve.
  if (costs_.computing * 2 < costs_.paged && costs_.offloaded < costs_.paged)
    return offload(count, found->missing);
  costs_.rest();
  return false;
}

// A kernel changes nothing, so it can run twice: once as its pages come, and once with them here.
bool Scan::measure() {
  if (call_.count == 0) return false;
  const std::uint64_t count = iterations_in(kSample);
  const Pages missing = survey(count).value_or(Survey{}).missing;
  const std::uint64_t pages = to_pages(Bytes{count * stride_}).count;
  // Too few to time.
  if (missing.count * 4 < pages) return run_here(count);
  Values values = call_.values;
  const std::uint64_t start = now_ns();
  GuardedLog(log_, reads()).run(kernel_.body, values, count);
  const std::uint64_t middle = now_ns();
  if (!run_here(count)) return false;
  const std::uint64_t computing = std::min(now_ns() - middle, middle - start);
  costs_.computing = computing / pages;
  costs_.paged = costs_.computing + (middle - start - computing) / missing.count + 1;
  if (costs_.computing < kHidesLinkNs) return true;

  if (call_.count == 0) return false;
  const std::uint64_t more = iterations_in(kWarmSample);
  const std::uint64_t warm = now_ns();
  if (!run_here(more)) return false;
  costs_.paged = (now_ns() - warm) / to_pages(Bytes{more * stride_}).count + 1;
  return true;
}

bool Scan::offload(std::uint64_t count, Pages missing) {
  const std::uint64_t start = now_ns();
  const std::uint64_t count_before = call_.count;
  const auto position = [&] { return count_before - call_.count; };
  Answer answer;
  ask_fard(kernel_, call_, count, {}, answer);
  const std::uint64_t waited = now_ns() - start;
  std::span<const std::byte> rest = answer.outcomes.bytes();
  const bool has_gap_only = !is_parallel(kernel_.shape) && answer.gap > 0 && answer.gap < count;
  if (rest.empty() && !has_gap_only) {
    costs_.rest();
    return false;
  }
  std::uint64_t sent = 0;
  bool goes_on = true;
  while (const std::optional<ParsedOutcome> outcome = ParsedOutcome::take(kernel_.shape, rest)) {
    const Slice slice = outcome->slice;
    goes_on = slice.first >= position() && slice.first <= count &&
              slice.count <= count - slice.first && run_here(slice.first - position()) &&
              join(*outcome) && outcome->done == slice.count;
    sent += outcome->done;
    if (!goes_on) break;
  }
  note_cost(waited, std::min(missing, to_pages(Bytes{sent * stride_})));
  if (!goes_on) return false;
  const std::uint64_t left = count - position();
  return run_here(is_parallel(kernel_.shape) ? left : std::min(left, answer.gap));
}

void Scan::note_cost(std::uint64_t waited_ns, Pages sent) {
  costs_.waited_ns += waited_ns;
  costs_.pages_sent += sent.count;
  // A short run between local pages is mostly its start, and says little.
  if (costs_.pages_sent < kFairTrial.count && costs_.waited_ns < kFairTrial.count * costs_.paged)
    return;
  costs_.offloaded = costs_.waited_ns.exchange(0) / (costs_.pages_sent.exchange(0) + 1);
  if (costs_.offloaded < costs_.paged) costs_.rests = 0;
}

bool Scan::run_here(std::uint64_t count) {
  const std::uint32_t logged = kernel_.shape.most_logged;
  while (count > 0) {
    const std::uint64_t strip = logged > 0 ? std::min(count, log_.size() / logged) : count;
    Values values = call_.values;
    GuardedLog log(log_, reads());
    const std::optional<std::uint64_t> done = log.run(kernel_.body, values, strip);
    if (!done) costs_.rest();
    if (!done || !commit(values, *done, log.bytes(), 0) || *done < strip) return false;
    count -= strip;
  }
  return true;
}

bool Scan::join(const ParsedOutcome& outcome) {
  const Shape& shape = kernel_.shape;
  if (!is_parallel(shape)) return commit(outcome.state, outcome.done, outcome.log, 0);
  Values state = call_.values;
  for (std::size_t index = 0; index < shape.state_count; ++index)
    state[index] =
        joined(shape.roles[index], shape.bits[index], state[index], outcome.state[index]);
  if (shape.counter == Shape::kNoCounter) return commit(state, outcome.done, outcome.log, 0);
  // The slice counted from zero. An index that is widened must not have wrapped on the way here.
  const std::uint64_t before = call_.values[shape.counter];
  const unsigned bits = shape.bits[shape.counter];
  if (bits < 64 && (before + outcome.state[shape.counter]) >> (bits - 1) != 0) return false;
  return commit(state, outcome.done, outcome.log, before * shape.counter_stride);
}

bool Scan::commit(const Values& state, std::uint64_t done, std::span<const std::byte> log,
                  std::uint64_t shift) {
  bool is_harmless = true;
  for_each_store(log, [&](ByteRange entry, const std::byte*) {
    if (meets({entry.address + shift, entry.size}, reads())) is_harmless = false;
  });
  if (!is_harmless) {
    costs_.rest();
    return false;
  }
  for_each_store(log, [&](ByteRange entry, const std::byte* bytes) {
    std::memcpy(reinterpret_cast<void*>(entry.address + shift), bytes, entry.size);
  });
  std::copy_n(state.begin(), kernel_.shape.state_count, call_.values.begin());
  call_.count -= done;
  for (Stream& stream : streams()) stream.first += stream.step * done;
  return true;
}

}  // namespace far::shim::offloading
