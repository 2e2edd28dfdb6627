#include "client/pager/tables/page_table.h"
#include "tests/pager/simulated_program.h"

// The gathers and scatters of a simulated program. A row lies in one stripe of a page.
namespace far::testing {
namespace {

using shim::LineSets;
using shim::RowBox;

constexpr std::size_t kMostRows = 12;

std::size_t stripe_at(std::uint64_t address) { return address % kPageSize / kStripeSize; }

bool is_cached(shim::LineArea& area, std::uint64_t address) {
  return std::ranges::any_of(area.caches, [&](const shim::LineCacheHead& head) {
    if (head.sets == 0) return false;
    const LineSets sets(area, head.geometry, head.sets);
    const std::uint64_t key = sets.key_of(address);
    return sets.find(sets.first_frame_of(key), key) != LineSets::kNoFrame;
  });
}

}  // namespace

void SimulatedProgram::use_rows(Thread& thread) {
  constexpr std::array kKinds{RowBox::Kind::gather, RowBox::Kind::gather, RowBox::Kind::scatter,
                              RowBox::Kind::scatter, RowBox::Kind::prefetch};
  thread.batch = {.kind = kKinds.at(world_.pick(kKinds.size()))};
  const auto await_answer = [&] {
    thread.steps.emplace_back([&batch = thread.batch] {
      return batch.box == nullptr || batch.box->state == RowBox::done;
    });
    thread.then([this, &thread] { take_answer(thread.batch); });
  };
  thread.then([this, &thread] { choose_rows(thread.batch), catch_up(thread); });
  await_answer();
  thread.then([this, &thread] { look_up_rows(thread); });
  await_answer();
  thread.steps.emplace_back([this, &thread] { return copy_plainly(thread); });
}

void SimulatedProgram::choose_rows(Batch& batch) {
  for (std::size_t count = 1 + world_.pick(kMostRows); count > 0; --count) {
    // Few pages, so that lines are used again and calls meet.
    const Pages spread = world_.one_in(4) ? kernel.whole().size() : Pages{40};
    const PageNumber number =
        kernel.whole().first +
        Pages{1 + world_.pick(spread.count) * 37 % (kernel.whole().size().count - 1)};
    Claim& claim = claims(only(number)).front();
    SimulatedPage& page = kernel[number];
    if (claim.changing || !page.mapped() || !may_race_unmap(claim)) continue;
    const std::size_t stripe = world_.pick(kStripes);
    Row row{.address = number.address() + stripe * kStripeSize};
    if (batch.kind == RowBox::Kind::scatter) {
      const auto is_same = [&](const Row& other) { return other.address == row.address; };
      const bool repeats = std::ranges::any_of(batch.rows, is_same);
      if (page.area.read_only || (!repeats && page.scattered.contains(stripe))) continue;
      world_.saw("a scatter repeats an address", repeats);
      row.length = kStripeSize;
      row.value = static_cast<std::uint8_t>(world_.pick(256));
      page.scattered[stripe].set(row.value);
      claim.scattering[stripe] = true;
    } else {
      row.address += world_.pick(2) * kStripeSize / 2;
      row.length = 1 + world_.pick(kShortestLine.count);
    }
    ++claim.users;
    batch.rows.push_back(row);
  }
  if (batch.kind == RowBox::Kind::gather) choose_freed_rows(batch);
  note_values();
}

/// No real program unmaps the allocator's memory by a raw call.
bool SimulatedProgram::may_race_unmap(const Claim& claim) const {
  return claim.vacating == 0 || layout_locked_ || world_.scenario.owner != shim::Owner::allocator;
}

/// A raw mmap may take a freed address at once. fard never hears of it, and it holds zeros.
void SimulatedProgram::choose_freed_rows(Batch& batch) {
  for (const std::uint64_t address : last_served_) {
    const PageNumber number = PageNumber::containing(address);
    Claim& claim = claims(only(number)).front();
    if (claim.vacating == 0 || claim.changing || kernel[number].mapped() || !may_race_unmap(claim))
      continue;
    world_.saw("a cache looks current, and has a line of a freed address",
               looks_current() && is_cached(evictor->line_area(), address));
    ++claim.users;
    batch.rows.push_back({.address = address, .length = 1});
  }
}

void SimulatedProgram::catch_up(Thread& thread) {
  Batch& batch = thread.batch;
  shim::LineArea& area = evictor->line_area();
  const auto may_lag = [](const shim::LineCacheHead& head) { return head.may_lag != 0; };
  if (batch.kind != RowBox::Kind::gather || std::ranges::none_of(area.caches, may_lag)) return;
  batch.box = &area.boxes.at(shim::LineArea::kPrefetchBoxes + thread.number);
  batch.box->kind = batch.kind;
  batch.box->count = 0;
  batch.has_caught_up = true;
  evictor->nudged = area.post(*batch.box) || evictor->nudged;
}

/// A gather may see whatever its row holds at any time during the call.
void SimulatedProgram::note_values() {
  for (Thread& thread : threads_) {
    for (Row& row : thread.batch.rows) {
      const SimulatedPage& page = kernel[PageNumber::containing(row.address)];
      const std::size_t stripe = stripe_at(row.address);
      if (page.scattered.contains(stripe)) row.allowed |= page.scattered.at(stripe);
      row.allowed.set(stripe_of(page.expected, stripe));
      if (page.freed) row.allowed.set(0);
    }
  }
}

void SimulatedProgram::check_row(const Row& row, const std::byte* bytes) const {
  const bool is_even = std::memcmp(bytes, bytes + 1, row.length - 1) == 0;
  if (is_even && row.allowed.test(std::to_integer<std::size_t>(*bytes))) return;
  throw Error("process {}: a gather from page {} gives {}", kernel.identity,
              row.address / kPageSize, std::to_integer<int>(*bytes));
}

bool SimulatedProgram::looks_current() const {
  return !layout_locked_ && evictor->channel().lines_are_current != 0;
}

bool SimulatedProgram::read_cache(const Batch& batch, const Row& row, std::size_t section) {
  shim::LineArea& area = evictor->line_area();
  shim::LineCacheHead& head = area.caches.at(section);
  head.growth_done = head.growth_asked.load();
  const bool is_current = batch.kind == RowBox::Kind::gather && head.may_lag != 0
                              ? batch.has_caught_up
                              : looks_current();
  if (world_.saw("a lookup meets an event", !is_current) || head.sets == 0) return false;
  const LineSets sets(area, head.geometry, head.sets);
  const std::uint64_t key = sets.key_of(row.address);
  const std::uint64_t frame = sets.find(sets.first_frame_of(key), key);
  if (frame == LineSets::kNoFrame) return false;
  if (batch.kind == RowBox::Kind::prefetch)
    return sets.warm(frame, shim::Heat::after_prefetch), true;
  std::array<std::byte, kShortestLine.count> bytes{};
  sets.warm(frame, shim::Heat::after_gather);
  if (!sets.read(frame, row.address, row.length, bytes.data())) return false;
  check_row(row, bytes.data());
  world_.saw("a child finds a line in its cache", is_child);
  return world_.saw("a gather finds a line in the cache");
}

void SimulatedProgram::look_up_rows(Thread& thread) {
  Batch& batch = thread.batch;
  shim::LineArea& area = evictor->line_area();
  const bool is_prefetch = batch.kind == RowBox::Kind::prefetch;
  RowBox& box = area.boxes.at((is_prefetch ? 0 : shim::LineArea::kPrefetchBoxes) + thread.number);
  std::uint32_t count = 0;
  std::byte* data = box.data.data();
  for (Row& row : batch.rows) {
    const std::uint8_t section = area.section_of(PageNumber::containing(row.address));
    const bool is_away = section != 0 && section != shim::LineArea::kLocal;
    const bool follows_in_box = batch.kind == RowBox::Kind::scatter && count > 0;
    if (box.state != RowBox::idle || !(is_away || follows_in_box)) {
      // The shim would store this at once, before it looks at the next.
      if (batch.kind == RowBox::Kind::scatter) break;
      continue;
    }
    row.is_done = batch.kind != RowBox::Kind::scatter && read_cache(batch, row, section - 1U);
    if (row.is_done) continue;
    row.piece = count;
    box.pieces.at(count++) = {row.address, row.length};
    data = std::fill_n(data, row.length, std::byte{row.value});
  }
  if (count == 0) return;
  box.kind = batch.kind;
  box.count = count;
  world_.trace(kernel.identity, "rows", only(PageNumber::containing(box.pieces[0].address)));
  evictor->nudged = area.post(box) || evictor->nudged;
  if (!is_prefetch) batch.box = &box;
}

void SimulatedProgram::take_answer(Batch& batch) {
  if (batch.box == nullptr) return;
  const std::byte* data = batch.box->data.data();
  for (Row& row : batch.rows) {
    if (!row.piece) continue;
    const std::byte* bytes = std::exchange(data, data + row.length);
    if (world_.saw("fard refuses a row", batch.box->is_refused(*row.piece))) continue;
    row.is_done = true;
    if (batch.kind == RowBox::Kind::gather) {
      check_row(row, bytes);
      world_.saw("fard serves a gather");
      last_served_.push_back(row.address);
      if (last_served_.size() > kMostRows) last_served_.pop_front();
      continue;
    }
    SimulatedPage& page = kernel[PageNumber::containing(row.address)];
    page.expected = with_stripe(page.expected, stripe_at(row.address), row.value);
    page.freed = false;
    world_.saw("fard serves a scatter");
    world_.saw("a page comes in before its scatter returns", page.present);
  }
  std::exchange(batch.box, nullptr)->state = RowBox::idle;
}

bool SimulatedProgram::copy_plainly(Thread& thread) {
  Batch& batch = thread.batch;
  for (Row& row : batch.rows) {
    const PageNumber number = PageNumber::containing(row.address);
    if (row.is_done || batch.kind == RowBox::Kind::prefetch) continue;
    if (!kernel[number].mapped()) continue;
    if (!kernel.reach(thread.number, number)) return false;
    check(number, false);
    row.is_done = true;
    SimulatedPage& page = kernel[number];
    if (batch.kind != RowBox::Kind::scatter || page.poisoned || page.area.read_only) continue;
    page.content = page.expected = with_stripe(page.content, stripe_at(row.address), row.value);
    page.freed = page.shared_by_fork = false;
  }
  for (const Row& row : std::exchange(batch.rows, {})) {
    const PageNumber number = PageNumber::containing(row.address);
    Claim& claim = claims(only(number)).front();
    --claim.users;
    if (batch.kind != RowBox::Kind::scatter) continue;
    claim.scattering[stripe_at(row.address)] = false;
    kernel[number].scattered.erase(stripe_at(row.address));
  }
  return true;
}

}  // namespace far::testing
