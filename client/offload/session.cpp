#include "client/offload/session.h"

#include <bit>

namespace far::offload {
namespace {

using namespace std::chrono_literals;

/// So that its list of pages fits one message.
constexpr Pages kLargestWalk = to_pages(gib(3));
/// The program runs a chunk of a scan itself if it has so much of it.
constexpr Pages kMostlyLocal = kChunkPages * 3 / 4;
constexpr std::size_t kMostAtOnce = 16;
constexpr Bytes kMostOutcomes = mib(64);
// A node has a limit of its own. These are for one that hangs.
constexpr Duration kLongestScan = 5s;
constexpr Duration kLongestWalk = 60s;

}  // namespace

std::vector<PageRange> Session::ranges_of_streams() const {
  RangeSet all;
  Bytes size;
  for (const Stream& stream : streams()) {
    if (stream.step == 0) continue;
    const std::optional<ByteRange> span = span_of(stream, {0, request_.count});
    if (span) size += Bytes{span->size};
    if (!span || stream.size > kPageSize || size > shim::kOffloadWindow * 2)
      throw Error("its streams are too long");
    all.add(pages_of(*span));
  }
  std::vector<PageRange> ranges;
  for (; !all.empty(); all.remove(all.front())) ranges.push_back(all.front());
  return ranges;
}

void Session::serve() {
  const Shape& shape = request_.job.shape;
  if (!is_sound(shape) || request_.image_size > kLargestImage)
    throw Error("its request is damaged");
  const bool is_walk = shape.stream_count == 0;
  const std::vector<PageRange> ranges =
      is_walk ? PageMap::offload_sections(worker_, request_.token) : ranges_of_streams();
  const auto plan = std::make_unique<shim::OffloadPlan>();
  for (const PageRange range : ranges) plan->pages += range.size();
  if (ranges.size() > plan->ranges.size() || plan->pages > kLargestWalk)
    throw Error("its sections are too large, or too scattered");
  if (is_walk && plan->pages > request_.most_pages) return talk_.send(*plan);

  pages_.emplace(worker_, request_.token, ranges);
  pages_->look();
  if (!pages_->has_sites()) throw Error("no node that allows offload has its pages");
  if (is_walk && pages_->nodes_with_all() == 0) throw Error("no one node has all of its pages");
  pages_->send_away(is_walk ? Pages{UINT64_MAX} : kMostlyLocal);
  plan->range_count = ranges.size();
  std::ranges::copy(ranges, plan->ranges.begin());
  talk_.send(*plan);
  confirm_missing();

  shim::OffloadResult result;
  if (is_walk) {
    const NodeSet nodes = pages_->nodes_with_all();
    if (nodes == 0) throw Error("no one node has all of its pages");
    const unsigned node = std::countr_zero(nodes);
    run({node, {{0, UINT64_MAX}}, pages_->pages_on(node)}, request_.job.values);
  } else {
    const std::vector<Batch> batches =
        divide(streams(), request_.count, !is_parallel(shape),
               [&](PageNumber page) { return pages_->nodes_of(page); });
    is_parallel(shape) ? run_in_parallel(batches) : void(result.gap = run_in_order(batches));
  }
  for (const auto& [first, bytes] : outcomes_) result.size += Bytes{bytes.size()};
  talk_.send(result);
  for (const auto& [first, bytes] : outcomes_) talk_.send_content(bytes);
}

// fard only believes that a page is away. If the process lacked it a moment before fard looks, and
// no eviction has it in hand, its slot is up to date.
void Session::confirm_missing() {
  std::vector<std::byte> bits;
  while (bits.size() * 8 < pages_->size().count) {
    const auto bytes = shim::content_of(talk_.receive(10s).value_or(std::span<std::byte>()));
    if (bytes.empty()) throw Error("the program has gone");
    bits.insert(bits.end(), bytes.begin(), bytes.end());
  }
  pages_->confirm(std::move(bits));
  pages_->look();
}

std::optional<ParsedOutcome> Session::run(const Batch& batch, const Values& values) {
  if (batch.pages.empty()) return std::nullopt;
  Job job = request_.job;
  job.values = values;
  v1::RunRequest message;
  message.set_job(&job, sizeof job);
  message.set_image(request_.image.data(), request_.image_size);
  message.set_slices(batch.slices.data(), batch.slices.size() * sizeof(Slice));
  std::optional<ParsedOutcome> last;
  try {
    pages_->describe(batch, message);
    std::string received = runs_.run(pages_->site(batch.node), message,
                                     job.shape.stream_count == 0 ? kLongestWalk : kLongestScan);
    const std::scoped_lock lock(mutex_);
    replies_size_ += Bytes{received.size()};
    if (replies_size_ > kMostOutcomes) throw Error("it stores too much");
    const std::string& reply = replies_.emplace_back(std::move(received));
    if (const auto parsed = parse_reply(job.shape, batch, std::as_bytes(std::span(reply)))) {
      for (const ParsedOutcome& outcome : *parsed) outcomes_[outcome.slice.first] = outcome.whole;
      last = parsed->back();
    }
  } catch (const std::exception&) {
    last.reset();
  }
  pages_->count(batch, !last);
  return last;
}

void Session::run_in_parallel(const std::vector<Batch>& batches) {
  std::map<unsigned, std::deque<const Batch*>> queues;
  for (const Batch& batch : batches) queues[batch.node].push_back(&batch);
  // The program would not wait for the rest of a node that fails, or of a loop that has ended.
  std::uint64_t end = UINT64_MAX;
  const auto work = [&](std::deque<const Batch*>& queue) {
    std::unique_lock lock(mutex_);
    while (!queue.empty() && queue.front()->slices.front().first < end) {
      const Batch& batch = *queue.front();
      queue.pop_front();
      lock.unlock();
      const std::optional<ParsedOutcome> last = run(batch, request_.job.values);
      lock.lock();
      if (!last) queue.clear();
      if (last && last->done < last->slice.count) end = std::min(end, last->slice.first);
    }
  };
  const std::size_t for_each_node =
      std::max<std::size_t>(kMostAtOnce / std::max<std::size_t>(queues.size(), 1), 1);
  std::vector<std::jthread> threads;
  for (auto& [node, queue] : queues) {
    // One more, so that a node need not wait for its next request.
    const std::size_t count =
        std::min<std::size_t>({pages_->site(node).runners + 1, for_each_node, queue.size()});
    for (std::size_t index = 0; index < count; ++index) threads.emplace_back(work, std::ref(queue));
  }
}

std::uint64_t Session::run_in_order(const std::vector<Batch>& batches) {
  Values values = request_.job.values;
  std::uint64_t next = 0;
  for (const Batch& batch : batches) {
    const Slice slice = batch.slices.front();
    if (slice.first > next) return slice.first - next;
    const std::optional<ParsedOutcome> outcome = run(batch, values);
    if (!outcome || outcome->done < slice.count) break;
    std::copy_n(outcome->state.begin(), request_.job.shape.state_count, values.begin());
    next += slice.count;
  }
  return request_.count - next;
}

}  // namespace far::offload
