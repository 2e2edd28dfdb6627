#include "policies/prefetch/trail.h"

#include <cstdlib>
#include <utility>

namespace far {
namespace {

constexpr std::size_t kVisits = 256;
constexpr std::size_t kAsks = 512;
using Asked = ChunkNote::Asked;
using Entry = ChunkNote::Entry;

constexpr std::int64_t kChunk = kChunkPages.count;
/// With less room than this, whole chunks would crowd out all else.
constexpr Pages kLeastRoom = kChunkPages * 2;
/// A chunk is used whole if so many of its pages are, within one visit.
constexpr std::int64_t kMostOfChunk = 320;
/// For each thread, how many chunks the process may use before a visit is over, and before one that
/// was asked for is given up.
constexpr std::uint32_t kLongestVisit = 8;
constexpr std::uint32_t kLongestAsked = 12;
constexpr std::uint32_t kFewestThreads = 2;
constexpr std::uint32_t kMostThreads = 32;
/// Threads that share a chunk, or read several rows at once, enter it a few pages apart.
constexpr std::int64_t kEntryWidth = 8;
constexpr std::uint8_t kFullFaith = 2;
constexpr int kMostTrust = 8;
/// With this much, a new entry is taken for another thread's, or for the start of another array.
constexpr int kAmpleTrust = 5;
/// Among enough random reads, some land on a chunk's edge by chance.
constexpr std::uint32_t kMostStrays = 8;
constexpr int kCostOfSurprise = 2;
constexpr std::uint32_t kEntriesToRelax = 64;
/// In adjacent chunks. A matrix that is read out of order makes runs of up to this.
constexpr int kShortRun = 2;
/// So many misses cost about as much as a chunk.
constexpr int kCrowd = 24;
constexpr int kMostSideBySide = 3;
constexpr int kMostUnseen = 4;
/// In chunks, most of which may be local.
constexpr int kLongestSearch = 64;
/// From this depth on, every second chunk of a scan goes in without a fault.
constexpr std::int64_t kDeep = 4;

std::int64_t chunk_of(std::int64_t page) { return page / kChunk; }

/// 1 or -1 if a scan in that direction would enter the page's chunk near there, or else zero.
std::int64_t heading_at(std::int64_t page, std::int64_t width = kEntryWidth) {
  if (page % kChunk < width) return 1;
  return page % kChunk >= kChunk - width ? -1 : 0;
}

bool is_near(const Entry& entry, std::int64_t page) {
  return std::abs(entry.page - page) <= kEntryWidth;
}

bool is_usual_entry(const ChunkNote& note, std::int64_t page) {
  return is_near(note.entries[0], page) || is_near(note.entries[1], page);
}

Entry& entry_at(ChunkNote& note, std::int64_t page) {
  return note.entries[!is_near(note.entries[0], page) && is_near(note.entries[1], page) ? 1 : 0];
}

void note_entry(ChunkNote& note, std::int64_t page) {
  const Entry latest{page, entry_at(note, page).next};
  note.entries = {latest, note.entries[is_near(note.entries[0], page) ? 1 : 0]};
}

/// One that finds no place stays local a little longer.
void finish(std::int64_t chunk, PrefetchPlan& plan) {
  auto* const place = std::ranges::find(plan.finished, 0);
  if (place != plan.finished.end()) *place = chunk;
}

}  // namespace

std::uint32_t Trail::longest_visit() const {
  return kLongestVisit * kChunk * std::clamp(threads_, kFewestThreads, kMostThreads);
}

std::uint32_t Trail::longest_asked() const {
  return longest_visit() / kLongestVisit * kLongestAsked;
}

bool Trail::is_asked(const ChunkNote* note) const {
  return note != nullptr && note->asked >= Asked::marked &&
         now_ - note->asked_at <= longest_asked();
}

/// Whether the chunk that was entered there leads to an adjacent one, which is still awaited.
bool Trail::goes_on(Chunks& chunks, std::int64_t page) const {
  ChunkNote* note = chunks.note(chunk_of(page));
  const std::int64_t next = note == nullptr ? 0 : chunk_of(entry_at(*note, page).next);
  return std::abs(next - chunk_of(page)) == 1 && is_asked(chunks.note(next));
}

/// The visit from which a scan has come to this access, perhaps through chunks that it used unseen:
/// those had no marker, or one that could not be held back for long enough.
std::optional<Trail::Visit> Trail::stepped_from(const Access& access) const {
  const std::int64_t heading = heading_at(access.line);
  std::int64_t from = chunk_of(access.line) - heading;
  if (heading == 0) return {};
  for (int unseen = 0; unseen < kMostUnseen && is_asked(access.chunks->note(from)); ++unseen) {
    from -= heading;
  }
  if (from == 0) return {};
  for (const Visit& visit : visits_) {
    if (chunk_of(visit.page) == from) return visit;
  }
  return {};
}

/// Whether the thread has come from whole chunks to this one, and keeps missing in it in a way that
/// no stream has made out.
bool Trail::is_crowding(const Access& miss) const {
  const Walker& walker = walkers_[miss.thread];
  return walker.missed == chunk_of(miss.line) && walker.streak == kCrowd && strays_ <= 2 * kCrowd;
}

bool Trail::recognizes(const Access& miss, Pages room) const {
  if (trust_ == 0 || room < kLeastRoom) return false;
  const ChunkNote* note = miss.chunks->note(chunk_of(miss.line));
  if (note == nullptr) return false;
  const auto is_likely = [&] {
    if (is_crowding(miss)) return true;
    if (strays_ > kMostStrays) {
      return note->faith == kFullFaith &&
             std::ranges::count(note->entries, miss.line, &Entry::page) > 0;
    }
    const bool is_start = note->faith > 0 || heading_at(miss.line, 1) != 0;
    const std::optional<Visit> from = stepped_from(miss);
    return (note->faith > 0 && is_usual_entry(*note, miss.line)) ||
           (is_start && trust_ >= kAmpleTrust) || (from && from->is_open);
  };
  return is_likely() && miss.chunks->is_far(chunk_of(miss.line));
}

bool Trail::expects(const Access& access) const {
  return access.kind == Access::Kind::recognized ||
         (access.kind == Access::Kind::prefetched &&
          is_asked(access.chunks->note(chunk_of(access.line))));
}

PrefetchPlan Trail::follow(Access access, Pages room) {
  Chunks& chunks = *access.chunks;
  const std::int64_t chunk = chunk_of(access.line);
  ChunkNote& note = *chunks.note(chunk);
  const bool is_crowded = access.kind == Access::Kind::recognized && is_crowding(access);
  if (is_crowded) {
    access.line = chunk * kChunk + note.first_used;
    strays_ = 0;
  }
  const std::optional<Visit> from = stepped_from(access);
  const bool is_usual = is_crowded || from || is_usual_entry(note, access.line);
  const bool is_at_edge = heading_at(access.line) != 0;
  const bool is_missed = access.kind == Access::Kind::recognized;
  if (is_missed && strays_ > kMostStrays) trust_ = 0;
  trust_ = std::clamp(trust_ + (is_usual ? 1 : -kCostOfSurprise), 0, kMostTrust);
  note.faith = is_usual ? kFullFaith : std::max(note.faith - 1, is_at_edge ? 1 : 0);
  note.asked = Asked::no;
  note.used = 0;
  if (is_usual && !is_missed) strays_ = 0;
  note_entry(note, access.line);

  PrefetchPlan plan;
  const std::int32_t run = from ? from->run + 1 : 0;
  Walker& walker = walkers_[access.thread];
  // A long run is a trail of its own, whatever the thread reads beside it.
  const bool is_in_run = run > kShortRun && (from->is_open || from->later < kMostSideBySide);
  const bool is_beside_run =
      !is_in_run && side_by_side_ > 1 && walker.run >= kShortRun && goes_on(chunks, walker.entry);
  const std::int64_t old_next =
      link(chunks, is_in_run ? from->page : walker.entry, access.line, is_missed && !is_beside_run);
  if (is_missed) after_run_ = from ? old_next : 0;
  walker = {.entry = access.line, .run = run};
  if (is_in_run && from->thread == access.thread) {
    side_by_side_ = std::max(side_by_side_, std::min(from->later + 1, kMostSideBySide));
  }
  // The miss itself stops at the first local page.
  if (is_missed && chunks.is_far(chunk)) plan.windows[0] = window_of(chunk * kChunk, 1, kChunk);
  for (auto behind = from ? std::abs(chunk - chunk_of(from->page)) - 1 : 0; behind > 0; --behind) {
    const std::int64_t unseen = access.line - heading_at(access.line) * kChunk * behind;
    chunks.note(chunk_of(unseen))->asked = Asked::no;
    enter(chunks, {unseen, access.thread, run}, room, plan);
  }
  enter(chunks, {access.line, access.thread, run}, room, plan);
  give_up_stale(chunks, plan);
  if (!is_usual && (!is_at_edge || trust_ < kAmpleTrust)) return plan;

  // The chunks that are in use take some of the room too.
  const Pages in_use = kChunkPages / 2 + kChunkPages * (side_by_side_ - 1);
  const auto depth = std::min<std::int64_t>(whole_lines(room.beyond(in_use), kChunkPages), trust_);
  ask_ahead(access, std::max<std::int64_t>(depth, 1), run + 1, plan);
  return plan;
}

/// Makes one entry lead to another, unless it does already through chunks that are local.
/// Returns where it led before, if that has changed.
std::int64_t Trail::link(Chunks& chunks, std::int64_t from, std::int64_t to, bool replaces) const {
  ChunkNote* const first = chunk_of(from) == chunk_of(to) ? nullptr : chunks.note(chunk_of(from));
  if (first == nullptr) return 0;
  Entry& entry = entry_at(*first, from);
  if (!replaces && entry.next != 0) return 0;
  std::int64_t at = entry.next;
  for (int steps = 0; chunk_of(at) != chunk_of(to) && steps < kLongestSearch; ++steps) {
    ChunkNote* note = chunks.note(chunk_of(at));
    if (note == nullptr ||
        (is_asked(note) ? note->asked == Asked::marked : chunks.is_far(chunk_of(at))))
      break;
    at = entry_at(*note, at).next;
  }
  if (chunk_of(at) != chunk_of(to)) return std::exchange(entry.next, to);
  if (at == entry.next) entry.next = to;
  return 0;
}

/// A thread has left a chunk when it enters another, unless that is of another array and the
/// chunk's own has yet to go on.
void Trail::enter(Chunks& chunks, const Visit& visit, Pages room, PrefetchPlan& plan) {
  now_ += kChunk;
  visits_.resize(kVisits);
  Visit& oldest = visits_[entered_++ % visits_.size()];
  if (entered_ % kEntriesToRelax == 0) {
    lag_ = std::max(lag_ - 1, 0);
    side_by_side_ = std::max(side_by_side_ - 1, 1);
  }
  const auto most_lag = static_cast<int>(whole_lines(room.beyond(kLeastRoom), kChunkPages));
  const auto remembered = static_cast<int>(longest_visit() / kChunk);
  PerThread<bool> has_visited;
  for (Visit& earlier : visits_) {
    if (earlier.page == 0) continue;
    const auto since = static_cast<int>((&oldest - &earlier - 1) % visits_.size() + 1);
    has_visited[earlier.thread] = true;
    if (chunk_of(earlier.page) == chunk_of(visit.page)) {
      if (!earlier.is_open && since <= most_lag + 1) lag_ = std::min(lag_ + 1, most_lag);
      earlier = {};
    }
    if (earlier.thread == visit.thread) ++earlier.later;
    if (earlier.is_open && (since >= remembered || (earlier.later >= lag_ + side_by_side_ &&
                                                    !goes_on(chunks, earlier.page)))) {
      earlier.is_open = false;
      finish(chunk_of(earlier.page), plan);
    }
    if (since >= remembered) earlier = {};
  }
  threads_ = std::ranges::count(has_visited.slots, true);
  oldest = visit;
  oldest.is_open = true;
}

std::int64_t Trail::count_asked(Chunks& chunks) const {
  std::int64_t count = 0;
  for (std::uint32_t ask = asks_settled_; ask != asks_; ++ask) {
    if (is_asked(chunks.note(asked_[ask % asked_.size()]))) ++count;
  }
  return count;
}

/// Keeps `depth` chunks asked for, among all threads and arrays, and a few for each. Where the
/// trail ends in a scan, it guesses that the scan goes on.
void Trail::ask_ahead(const Access& access, std::int64_t depth, std::int64_t guesses,
                      PrefetchPlan& plan) {
  Chunks& chunks = *access.chunks;
  auto* window = std::ranges::find(plan.windows, 0U, &Window::count);
  std::int64_t at = access.line;
  std::int64_t ahead = 0;
  std::int64_t spare = depth - count_asked(chunks);
  const std::int64_t fewest = depth < kDeep ? 1 : 2;
  for (int steps = 0; ahead < (spare > 0 ? depth : fewest) && window != plan.windows.end() &&
                      steps < kLongestSearch;
       ++steps) {
    ChunkNote& from = *chunks.note(chunk_of(at));
    const std::int64_t heading = heading_at(at);
    const std::int64_t onwards = chunk_of(at) + heading;
    std::int64_t& next = entry_at(from, at).next;
    const bool is_guess = next == 0 && heading != 0 && ahead < guesses && chunks.is_far(onwards);
    if (is_guess) next = onwards * kChunk + (heading > 0 ? 0 : kChunk - 1);
    if (next == 0 && !chunks.is_far(onwards)) next = std::exchange(after_run_, 0);
    at = next;
    ChunkNote* note = chunk_of(at) == chunk_of(access.line) ? nullptr : chunks.note(chunk_of(at));
    if (note == nullptr) return;
    if (is_guess) {
      note_entry(*note, at);
      note->faith = std::max<std::uint8_t>(note->faith, 1);
    }
    if (is_asked(note)) ++ahead;
    if (is_asked(note) || !chunks.is_far(chunk_of(at))) continue;
    if (note->faith == 0) return;
    const bool is_in_scan = chunk_of(at) == onwards && chunks.is_far(onwards + heading) &&
                            chunk_of(entry_at(*note, at).next) == onwards + heading;
    const bool is_marked = depth < kDeep || !is_in_scan || from.asked != Asked::marked;
    note_ask(chunk_of(at), *note, is_marked ? Asked::marked : Asked::unmarked);
    *window++ = marked_window(chunk_of(at) * kChunk, 1, kChunk, is_marked ? at % kChunk : kChunk);
    ++ahead, --spare;
  }
}

void Trail::note_ask(std::int64_t chunk, ChunkNote& note, Asked how) {
  note.asked = how;
  note.asked_at = now_;
  asked_.resize(kAsks);
  asked_[asks_++ % asked_.size()] = chunk;
}

/// Wrong guesses stop taking room, and what a stream fetched in shreds becomes one line.
void Trail::give_up_stale(Chunks& chunks, PrefetchPlan& plan) {
  for (; asks_settled_ != asks_ && plan.finished.back() == 0; ++asks_settled_) {
    const std::int64_t chunk = asked_[asks_settled_ % asked_.size()];
    ChunkNote* note = chunks.note(chunk);
    if (note == nullptr || note->asked == Asked::no) continue;
    if (now_ - note->asked_at <= longest_asked()) return;
    if (std::exchange(note->asked, Asked::no) == Asked::marked && note->faith > 0) --note->faith;
    finish(chunk, plan);
  }
}

void Trail::watch(const Access& access, Pages room, PrefetchPlan& plan) {
  if (room < kLeastRoom) return;
  if (access.kind == Access::Kind::miss) watch_miss(access, room, plan);
  for (const Window& window : plan.windows) {
    for (std::int64_t done = 0; done < window.count;) {
      const std::int64_t page = window.first + done * window.stride;
      const std::int64_t to_edge = window.stride > 0 ? kChunk - 1 - page % kChunk : page % kChunk;
      const std::int64_t pages =
          std::min(to_edge / std::abs(window.stride) + 1, window.count - done);
      now_ += pages;
      done += pages;
      if (!count_use(access, page, pages)) continue;
      ChunkNote* note = access.chunks->note(chunk_of(page));
      if (!is_asked(note)) note_ask(chunk_of(page), *note, Asked::by_stream);
    }
  }
  give_up_stale(*access.chunks, plan);
}

void Trail::watch_miss(const Access& miss, Pages room, PrefetchPlan& plan) {
  ++now_;
  ++strays_;
  const std::int64_t chunk = chunk_of(miss.line);
  ChunkNote* note = miss.chunks->note(chunk);
  if (note != nullptr && note->faith > 0 && !is_newly_used(note) && miss.chunks->is_far(chunk)) {
    --note->faith;
    trust_ = std::max(trust_ - 1, 0);
  }
  // Only misses in a row count, or random reads of a few chunks would add up too.
  constexpr int kInARow = 2;
  Walker& walker = walkers_[miss.thread];
  walker.streak =
      std::exchange(walker.missed, chunk) == chunk ? std::min(walker.streak + 1, kCrowd) : 0;
  if (count_use(miss, miss.line, walker.streak >= kInARow ? 1 : 0)) {
    enter(*miss.chunks, {walker.entry, miss.thread}, room, plan);
  }
}

bool Trail::is_newly_used(const ChunkNote* note) const {
  return note != nullptr && note->used >= kMostOfChunk &&
         now_ - note->counted_from <= longest_visit();
}

/// Returns whether that makes the page's chunk one that is used whole.
bool Trail::count_use(const Access& access, std::int64_t page, std::int64_t pages) {
  Chunks& chunks = *access.chunks;
  ChunkNote* note = chunks.note(chunk_of(page));
  if (note == nullptr || is_newly_used(note)) return false;
  if (note->used == 0 || now_ - note->counted_from > longest_visit()) {
    note->counted_from = now_;
    note->used = 1;
    note->first_used = page % kChunk;
  }
  note->used += pages;
  if (note->used < kMostOfChunk) return false;
  const std::int64_t entry = chunk_of(page) * kChunk + note->first_used;
  note_entry(*note, entry);
  note->faith = kFullFaith;
  strays_ = 0;
  trust_ = std::min(trust_ + 1, kMostTrust);
  const std::int64_t last = std::exchange(walkers_[access.thread].entry, entry);
  const ChunkNote* behind = chunks.note(chunk_of(entry) - heading_at(entry));
  link(chunks, behind != note && is_newly_used(behind) ? behind->entries[0].page : last, entry,
       true);
  return true;
}

}  // namespace far
