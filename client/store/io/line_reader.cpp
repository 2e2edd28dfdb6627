#include "client/store/io/line_reader.h"

#include <algorithm>
#include <cstring>

namespace far::store {

using transport::Operation;

LineReader::LineReader(SlabTable& slabs, NodeSet& nodes, const WriteBuffer& buffer,
                       LineCodec& codec, Reader& reader)
    : slabs_(slabs),
      nodes_(nodes),
      buffer_(buffer),
      codec_(codec),
      reader_(reader),
      fetches_(PageStore::kMostFetches) {}

void LineReader::fetch(std::uint32_t tag, std::span<LineRead> lines, Bytes line, std::byte* target,
                       Operation operation) {
  Fetch& fetch = fetches_[tag];
  fetch.lines = lines;
  fetch.line = line;
  fetch.target = target;
  fetch.buffered_tags.clear();
  route(fetch);
  std::vector<Route>& routes = fetch.routes;
  for (Run run{}; run.end < routes.size(); run.first = run.end) {
    const NodeIndex node = routes[run.first].node;
    const auto others = std::ranges::partition(std::span(routes).subspan(run.first),
                                               [&](Route route) { return route.node == node; });
    run.end = routes.size() - others.size();
    node == kNoNode ? copy_from_buffer(fetch, run) : ask(tag, run, operation);
  }
  if (fetch.requests == 0) reader_.add_result({.tag = tag, .ok = true});
}

/// Leaves out the lines that cannot be had.
void LineReader::route(Fetch& fetch) {
  codec_.preload(fetch.lines);
  fetch.routes.clear();
  std::array<Choice, 64> choices{};
  // Staying with one node makes for fewer requests.
  std::optional<NodeIndex> awake;
  for (std::size_t index = 0; index < fetch.lines.size(); ++index) {
    const LineRead& read = fetch.lines[index];
    const bool is_a_line = (read.offset & ~(kPageSize - fetch.line.count)) == 0;
    if (!is_a_line || slabs_.link(read.slot).line() != fetch.line ||
        !codec_.opens_in_parts(read.slot)) {
      continue;
    }
    Slab& slab = slabs_.slab_of(read.slot);
    slab.reads += Pages{1};
    const auto line = static_cast<std::uint16_t>(index);
    if (const std::byte* buffered = buffer_.find(read.slot)) {
      if (slabs_.codec().is_intact(read.slot, buffered))
        fetch.routes.push_back({.line = line, .node = kNoNode});
      continue;
    }
    Choice& choice = choices[slab.index % choices.size()];
    if (choice.slab != slab.index) choice = choose(slab, awake);
    if (choice.node == kNoNode) continue;
    awake = choice.node;
    fetch.routes.push_back({line, choice.node, choice.copy});
  }
}

LineReader::Choice LineReader::choose(const Slab& slab, std::optional<NodeIndex> awake) const {
  const auto is_prompt = [](const Node& node) { return node.usable() && !node.late(); };
  CopySet candidates = slab.complete & nodes_.copies(slab, is_prompt);
  // Whole pages would wait for the same node, and then displace the cache.
  if (candidates.empty()) candidates = slab.complete & nodes_.usable_copies(slab);
  if (candidates.empty()) return {.slab = slab.index, .node = kNoNode};
  const CopyIndex copy = nodes_.best_copy(slab, candidates, awake);
  return {slab.index, slab.copy(copy).node, copy};
}

/// route() has checked their whole pages.
void LineReader::copy_from_buffer(Fetch& fetch, Run run) {
  for (std::size_t position = run.first; position < run.end; ++position) {
    LineRead& read = fetch.lines[fetch.routes[position].line];
    read.bytes = fetch.line_at(position);
    std::memcpy(read.bytes, buffer_.find(read.slot) + read.offset, fetch.line.count);
  }
  codec_.open(list(fetch, run), fetch.line, fetch.line_at(run.first));
}

void LineReader::ask(std::uint32_t tag, Run run, Operation operation) {
  Fetch& fetch = fetches_[tag];
  const auto start_of = [&](Slot slot) {
    return static_cast<std::uint32_t>(slabs_.offset_of(slot) * kPageSize);
  };
  for (std::size_t position = run.first; position < run.end; ++position) {
    const Route route = fetch.routes[position];
    const LineRead& read = fetch.lines[route.line];
    const TagLink link = slabs_.link(read.slot);
    const std::uint32_t tag_offset = link.tag_offset(read.offset);
    Slab& slab = slabs_.slab_of(read.slot);
    ++slab.in_flight[route.copy];
    asked_[position] = {.slab = &slab.copy(route.copy).key,
                        .offset = start_of(read.slot) + read.offset,
                        .tag_offset = start_of(link.tag_slot) + tag_offset};
    if (const std::byte* tags = buffer_.find(link.tag_slot)) {
      BufferedTag& kept = fetch.buffered_tags.emplace_back(BufferedTag{.position = position});
      std::memcpy(kept.bytes.data(), tags + tag_offset, kTagSize);
    }
  }
  const RequestTag request_tag{
      .sender = RequestTag::Sender::line_reader,
      .operation = operation,
      .detail = static_cast<std::uint32_t>(tag * PageStore::kMostLines + run.first)};
  const transport::LineList lines{
      .lines = std::span(asked_).subspan(run.first, run.end - run.first),
      .size = fetch.line,
      .local = fetch.line_at(run.first),
      .local_tags = fetch.tag_at(run.first)};
  if (!nodes_[fetch.routes[run.first].node].submit(request_tag, lines))
    return end_request(fetch, run);
  ++fetch.requests;
  if (operation == Operation::demand_read) ++demands_;
}

void LineReader::on_completion(RequestTag request_tag, bool ok) {
  const auto tag = static_cast<std::uint32_t>(request_tag.detail / PageStore::kMostLines);
  Fetch& fetch = fetches_[tag];
  const std::size_t first = request_tag.detail % PageStore::kMostLines;
  Run run{first, first};
  while (run.end < fetch.routes.size() && fetch.routes[run.end].node == request_tag.node) ++run.end;
  if (ok) check(fetch, run);
  end_request(fetch, run);
  if (request_tag.operation == Operation::demand_read) --demands_;
  if (--fetch.requests == 0) reader_.add_result({.tag = tag, .ok = true});
}

void LineReader::end_request(const Fetch& fetch, Run run) {
  for (std::size_t position = run.first; position < run.end; ++position) {
    const Route route = fetch.routes[position];
    slabs_.end_request(slabs_.slab_of(fetch.lines[route.line].slot), route.copy);
  }
}

std::span<LineCodec::Line> LineReader::list(const Fetch& fetch, Run run) {
  for (std::size_t position = run.first; position < run.end; ++position) {
    const LineRead& read = fetch.lines[fetch.routes[position].line];
    listed_[position] = {.slot = read.slot, .offset = read.offset};
  }
  return std::span(listed_).subspan(run.first, run.end - run.first);
}

void LineReader::check(Fetch& fetch, Run run) {
  for (const BufferedTag& tag : fetch.buffered_tags) {
    if (tag.position < run.first || tag.position >= run.end) continue;
    std::memcpy(fetch.tag_at(tag.position), tag.bytes.data(), kTagSize);
  }
  codec_.decode(list(fetch, run), fetch.line, fetch.line_at(run.first), fetch.tag_at(run.first));
  for (std::size_t position = run.first; position < run.end; ++position) {
    const Route route = fetch.routes[position];
    LineRead& read = fetch.lines[route.line];
    if (listed_[position].is_good) {
      read.bytes = fetch.line_at(position);
    } else if (should_be_good(read.slot) && should_be_good(slabs_.link(read.slot).tag_slot)) {
      reader_.blame(nodes_[route.node], slabs_.slab_of(read.slot), route.copy, "line");
    }
  }
}

/// A copy is complete without the slots that are lost, and may hold either form of a late seal.
bool LineReader::should_be_good(Slot slot) const {
  return !slabs_.is_lost(slot) && codec_.opens_in_parts(slot);
}

}  // namespace far::store
