// The operations that change where an area is, how large it is, or what the kernel allows there.

#include <algorithm>
#include <cstdlib>

#include "tests/programs/compat/expect.h"
#include "tests/programs/torture/worker.h"

namespace far::torture {
namespace {

using compat::kAnonymous;
using compat::kLibc;
using compat::kReadWrite;
using compat::map_far;

/// Protected and locked pages cannot leave, so there must be few of them.
constexpr std::size_t kLargestHeld = 32 * kPage;

std::size_t to_whole_pages(std::size_t size) { return (size + kPage - 1) / kPage * kPage; }

Memory block_at(void* start, std::size_t size) {
  EXPECT(start != nullptr);
  return {static_cast<std::byte*>(start), size};
}

}  // namespace

/// A third are several MiB, for prefetch and huge pages.
std::size_t Worker::any_area_size() {
  if (one_in(3)) return 2 * kMiB + below(kLargestArea - 2 * kMiB);
  return one_in(3) ? any_size(kMiB) : kPage + below(kMiB);
}

void Worker::create() {
  const std::size_t size = any_area_size();
  if (libc_is_usable_ && one_in(3)) return create_block(size);
  const bool reserve_first = one_in(4);
  area_->adopt(Area::Kind::region,
               map_far(to_whole_pages(size), reserve_first ? PROT_NONE : kReadWrite));
  record(reserve_first ? "reserve" : "map", area_->all());
  for (PageState& page : area_->pages(area_->all())) page.inaccessible = reserve_first;
  if (!one_in(4)) rewrite();
}

void Worker::create_block(std::size_t size) {
  const bool cleared = one_in(3);
  void* start = nullptr;
  if (cleared) {
    start = std::calloc(size, 1);
  } else {
    start = one_in(2) ? std::malloc(size) : std::aligned_alloc(std::size_t{16} << below(18), size);
  }
  area_->adopt(Area::Kind::block, block_at(start, size));
  record(cleared ? "calloc" : "malloc", area_->all());
  if (!cleared) rewrite();
}

void Worker::replace() {
  if (one_in(2)) scan();
  if (area_->kind() == Area::Kind::region) {
    record("unmap", area_->all());
    EXPECT(calls_.unmap(area_->memory()) == 0);
  } else if (libc_is_usable_) {
    record("free", area_->all());
    std::free(area_->memory().data());
  }
  create();
}

void Worker::resize() {
  if (area_->kind() == Area::Kind::region) return remap();
  if (libc_is_usable_) reallocate();
}

void Worker::reallocate() {
  const std::size_t old_size = area_->memory().size();
  const std::size_t size = any_area_size();
  area_->move_to(block_at(std::realloc(area_->memory().data(), size), size));
  record("realloc", area_->all());
  if (size <= old_size) return;
  const std::size_t last_cell = old_size / kCell * kCell;
  compare({last_cell, old_size});
  store({last_cell, size});
}

void Worker::remap() {
  keep_one_mapping();
  remap_to(to_whole_pages(any_area_size()));
}

void Worker::remap_locked() {
  keep_one_mapping();
  keep_only(any_range(kPage, kLargestHeld));
  hold(area_->all());
  // A raw fork's child has no evictor, which a raw call needs here.
  if (!libc_is_usable_) calls_ = kLibc;
  remap_to(to_whole_pages(any_size(2 * kLargestHeld)));
}

/// Only one kernel mapping can move, so everything around it goes first.
void Worker::keep_one_mapping() {
  const auto pages = area_->pages(area_->all());
  std::size_t first = below(pages.size());
  std::size_t end = first + 1;
  while (first > 0 && !pages[first].seam) --first;
  while (end < pages.size() && !pages[end].seam) ++end;
  keep_only({first * kPage, end * kPage});
  unlock(area_->all());
}

void Worker::remap_to(std::size_t size) {
  const int flags =
      one_of({0, MREMAP_MAYMOVE, MREMAP_MAYMOVE | MREMAP_FIXED, MREMAP_MAYMOVE | MREMAP_DONTUNMAP,
              MREMAP_MAYMOVE | MREMAP_DONTUNMAP | MREMAP_FIXED});
  const bool grows = size > area_->memory().size();
  flags > MREMAP_MAYMOVE ? remap_elsewhere(size, flags) : remap_where_it_fits(size, flags);
  if (grows && (calls_.raw || !libc_is_usable_)) let_fard_catch_up();
}

/// Growth raises no event. If it takes an address that was just freed, and that is freed again with
/// no pause, fard cannot know the order, and gives SIGBUS. A fault waits for such a pause.
void Worker::let_fard_catch_up() const {
  EXPECT(compat::kRaw.advise(spare_page_, MADV_DONTNEED) == 0);
  *static_cast<volatile std::byte*>(spare_page_.data()) = std::byte{1};
}

void Worker::remap_where_it_fits(std::size_t size, int flags) {
  const Memory resized = calls_.remap(area_->memory(), size, flags);
  if (resized.empty() && flags == 0 && errno == ENOMEM) return;
  if (resized.empty()) area_->print_history();
  EXPECT(!resized.empty());
  area_->move_to(resized);
  record(flags == 0 ? "remap in place" : "remap, may move", area_->all());
}

void Worker::remap_elsewhere(std::size_t size, int flags) {
  const Memory source = area_->memory();
  const bool keeps_source = (flags & MREMAP_DONTUNMAP) != 0;
  if (keeps_source) size = source.size();
  void* target = nullptr;
  if ((flags & MREMAP_FIXED) != 0) {
    const Memory replaced = map_far(size);
    std::ranges::fill(replaced.first(any_size(size)), std::byte{0xee});
    target = replaced.data();
  }
  const Memory moved = calls_.remap(source, size, flags, target);
  EXPECT(!moved.empty());
  area_->move_to(moved);
  record(keeps_source ? "remap, keeping the source" : "remap to a fixed place", area_->all());
  if (!keeps_source) return;
  const Memory left_behind = source.first(any_size(size));
  EXPECT(calls_.protect(source, kReadWrite) == 0);
  EXPECT(std::ranges::count(left_behind, std::byte{0}) == std::ssize(left_behind));
  EXPECT(calls_.unmap(source) == 0);
}

void Worker::keep_only(Range range) {
  for (const Range gone : {Range{0, range.begin}, Range{range.end, area_->memory().size()}}) {
    if (gone.size() == 0) continue;
    record("unmap a part", gone);
    EXPECT(calls_.unmap(area_->memory(gone)) == 0);
  }
  area_->narrow_to(range);
}

void Worker::punch_hole() {
  const Range hole = any_range(kPage);
  const Range tail{hole.end, area_->memory().size()};
  const Memory gone = area_->memory(hole);
  if (hole.begin == 0 && tail.size() == 0) return;
  if (hole.begin == 0) return keep_only(tail);
  record("unmap a part", hole);
  EXPECT(calls_.unmap(gone) == 0);
  if (!kLibc.map(gone.data(), gone.size(), kReadWrite, kAnonymous | MAP_FIXED_NOREPLACE).empty()) {
    return note_new_mapping(hole);
  }
  // Another thread has mapped something into the hole.
  EXPECT(errno == EEXIST);
  EXPECT(tail.size() == 0 || calls_.unmap(area_->memory(tail)) == 0);
  area_->narrow_to({0, hole.begin});
}

void Worker::map_over() {
  // What a raw call maps stays local.
  const Range range = any_range(kPage, calls_.raw ? kLargestHeld : kLargestArea);
  const Memory old = area_->memory(range);
  EXPECT(!calls_.map(old.data(), old.size(), kReadWrite, kAnonymous | MAP_FIXED).empty());
  note_new_mapping(range);
}

void Worker::note_new_mapping(Range range) {
  record("map at a fixed place", range);
  area_->note_zeros(range);
  std::ranges::fill(area_->pages(range), PageState{});
  area_->note_seams(range);
}

void Worker::discard() {
  const Range range = any_range(kPage);
  unlock(range);
  record("MADV_DONTNEED", range);
  EXPECT(calls_.advise(area_->memory(range), MADV_DONTNEED) == 0);
  area_->note_zeros(range);
}

void Worker::free_lazily() {
  const Range range = any_range(kPage);
  unlock(range);
  record("MADV_FREE", range);
  EXPECT(calls_.advise(area_->memory(range), MADV_FREE) == 0);
  for (PageState& page : area_->pages(range)) page.freed = true;
}

void Worker::protect() {
  set_protection(any_range(kPage, kLargestHeld), one_of({PROT_NONE, PROT_READ}));
}

void Worker::set_protection(Range range, int protection) {
  record(protection == kReadWrite ? "unprotect" : "protect", range);
  EXPECT(calls_.protect(area_->memory(range), protection) == 0);
  area_->note_seams(range);
  for (PageState& page : area_->pages(range)) {
    page.inaccessible = protection == PROT_NONE;
    page.read_only = protection == PROT_READ;
  }
}

void Worker::lock() {
  unlock(area_->all());
  hold(any_range(kPage, kLargestHeld));
}

void Worker::hold(Range range) {
  prepare(range, false);
  record("lock", range);
  EXPECT(calls_.lock(area_->memory(range), one_in(2) ? MLOCK_ONFAULT : 0) == 0);
  area_->note_seams(range);
  for (PageState& page : area_->pages(range)) page.locked = true;
}

void Worker::unlock(Range range) {
  const auto pages = area_->pages(range);
  if (std::ranges::none_of(pages, [](PageState page) { return page.locked; })) return;
  record("unlock", range);
  EXPECT(calls_.unlock(area_->memory(range)) == 0);
  area_->note_seams(range);
  for (PageState& page : pages) page.locked = false;
}

void Worker::advise() {
  struct Hint {
    int advice;
    const char* name;
  };
  const auto hint = one_of<Hint>({{MADV_HUGEPAGE, "MADV_HUGEPAGE"},
                                  {MADV_NOHUGEPAGE, "MADV_NOHUGEPAGE"},
                                  {MADV_WILLNEED, "MADV_WILLNEED"},
                                  {MADV_COLD, "MADV_COLD"},
                                  {MADV_SEQUENTIAL, "MADV_SEQUENTIAL"},
                                  {MADV_RANDOM, "MADV_RANDOM"},
                                  {MADV_NORMAL, "MADV_NORMAL"},
                                  {MADV_PAGEOUT, "MADV_PAGEOUT"},
                                  {MADV_POPULATE_WRITE, "MADV_POPULATE_WRITE"}});
  const Range range = one_in(2) ? area_->all() : any_range(kPage);
  unlock(range);
  if (hint.advice == MADV_POPULATE_WRITE) prepare(range, true);
  record(hint.name, range);
  EXPECT(calls_.advise(area_->memory(range), hint.advice) == 0);
  area_->note_seams(range);
}

void Worker::advise_on_fork() {
  const Range range = any_range(kPage);
  const bool wipes = !one_in(3);
  const bool set = !one_in(3);
  if (wipes) {
    record(set ? "MADV_WIPEONFORK" : "MADV_KEEPONFORK", range);
    EXPECT(calls_.advise(area_->memory(range), set ? MADV_WIPEONFORK : MADV_KEEPONFORK) == 0);
    for (PageState& page : area_->pages(range)) page.wiped_on_fork = set;
  } else {
    record(set ? "MADV_DONTFORK" : "MADV_DOFORK", range);
    EXPECT(calls_.advise(area_->memory(range), set ? MADV_DONTFORK : MADV_DOFORK) == 0);
    for (PageState& page : area_->pages(range)) page.hidden_from_fork = set;
  }
  area_->note_seams(range);
}

}  // namespace far::torture
