#include "tests/store/store_user.h"

#include <array>
#include <cstdlib>
#include <cstring>

#include "base/error.h"

namespace far::testing {

void fill_page(std::byte* page, std::uint64_t content, std::string_view heading) {
  for (std::size_t offset = 0; offset < kPageSize; offset += sizeof(content)) {
    const std::uint64_t word = content * 0x9e3779b97f4a7c15 + offset;
    std::memcpy(page + offset, &word, sizeof(word));
  }
  heading.copy(reinterpret_cast<char*>(page), kPageSize);
}

bool page_has(const std::byte* page, std::uint64_t content, std::string_view heading) {
  std::array<std::byte, kPageSize> expected;
  fill_page(expected.data(), content, heading);
  return std::memcmp(page, expected.data(), kPageSize) == 0;
}

std::vector<StoredLine> lines_of(std::span<const Stored> pages, Bytes line) {
  std::vector<StoredLine> lines;
  for (const Stored& page : pages) {
    for (std::size_t offset = 0; offset < kPageSize; offset += line.count) {
      lines.push_back({page, static_cast<std::uint16_t>(offset)});
    }
  }
  return lines;
}

void check_line(const std::byte* bytes, StoredLine wanted, Bytes line, std::string_view heading) {
  std::array<std::byte, kPageSize> page;
  fill_page(page.data(), wanted.page.content, heading);
  if (std::memcmp(bytes, &page[wanted.offset], line.count) != 0) throw Error("a line is wrong");
}

TemporaryDirectory::TemporaryDirectory() {
  std::string name = std::filesystem::temp_directory_path() / "far-store-XXXXXX";
  if (::mkdtemp(name.data()) == nullptr) require(Status::from_errno(), "create " + name);
  path = name;
}

TemporaryDirectory::~TemporaryDirectory() {
  std::error_code ignored;
  std::filesystem::remove_all(path, ignored);
}

void StoreUser::start(std::span<const Stored> kept) {
  store.reset();
  store = open();
  store->add_memory(target_.bytes());
  for (const Stored& page : kept) {
    if (!store->is_valid(page.slot)) throw Error("a slot in use was forgotten");
    store->retain(page.slot);
  }
  store->finish_recovery();
}

void StoreUser::turn(Instant limit) {
  const bool may_sleep = store->prepare_to_sleep();
  sleep_until(may_sleep ? std::min(limit, store->next_deadline()) : now());
  ++wake_ups;
  std::array<FetchResult, 16> results;
  const std::size_t count = store->poll(now(), results);
  for (const FetchResult result : std::span(results).first(count)) on_result(result);
}

void StoreUser::wait_until(const std::function<bool()>& condition, Duration timeout) {
  const Instant limit = now() + timeout;
  if (!condition()) turn(now());
  while (!condition()) {
    if (now() >= limit) throw Error("the store did not get there in time");
    turn(limit);
  }
}

void StoreUser::wait(Duration time) {
  const Instant end = now() + time;
  wait_until([&] { return now() >= end; }, time);
}

void StoreUser::wait_until_healthy() {
  wait_until([&] {
    const StoreStatus status = store->status();
    return status.buffered == Pages{} && status.short_of_replicas == Pages{} && !store->busy();
  });
}

std::vector<Stored> StoreUser::put(std::size_t count) {
  std::vector<Stored> stored(count);
  std::vector<const std::byte*> pages;
  for (Stored& page : stored) {
    std::byte* bytes = source_.data() + pages.size() * kPageSize;
    page.content = ++last_content;
    fill_page(bytes, page.content, marker);
    pages.push_back(bytes);
  }
  std::vector<Slot> slots(count);
  store->put(pages, slots, priority, KeyId::secret, line);
  for (std::size_t index = 0; index < count; ++index) stored[index].slot = slots[index];
  return stored;
}

std::vector<Stored> StoreUser::write(Pages count) {
  std::vector<Stored> stored;
  store->want_free_slots(kChunkPages, priority);
  const Pages most{128};
  const Pages tags = PageStore::room_for_tags(most, line);
  const auto slots = [&] { return store->free_slots(priority).beyond(tags); };
  const auto room = [&] { return std::min(slots(), store->free_buffers(priority).beyond(tags)); };
  while (stored.size() < count.count) {
    turn(now());
    wait_until([&] { return room() > Pages{} || (store->full(priority) && slots() == Pages{}); });
    const Pages step = std::min({room(), count - Pages{stored.size()}, most});
    if (step == Pages{}) break;
    for (const Stored& page : put(step.count)) stored.push_back(page);
  }
  store->want_free_slots({});
  return stored;
}

bool StoreUser::read(std::span<const Stored> pages) {
  bool all_ok = true;
  while (!pages.empty()) {
    const auto part = pages.first(std::min<std::size_t>(pages.size(), kChunkPages.count));
    pages = pages.subspan(part.size());
    std::vector<Slot> slots;
    for (const Stored& page : part) slots.push_back(page.slot);
    std::optional<bool> ok;
    on_result = [&](FetchResult result) { ok = result.ok; };
    store->fetch(0, slots, target_.data(), Urgency::demand);
    wait_until([&] { return ok.has_value(); });
    on_result = nullptr;
    all_ok = all_ok && ok == true;
    for (std::size_t index = 0; ok == true && index < part.size(); ++index) {
      if (!page_has(target_.data() + index * kPageSize, part[index].content, marker)) {
        throw Error("a fetch gave wrong bytes");
      }
    }
  }
  return all_ok;
}

std::size_t StoreUser::read_lines(std::span<const StoredLine> lines) {
  const std::size_t most =
      std::min(PageStore::kMostLines, kib(128).count / (line + PageStore::kLineTag).count);
  std::size_t served = 0;
  while (!lines.empty()) {
    const auto part = lines.first(std::min(lines.size(), most));
    lines = lines.subspan(part.size());
    std::vector<LineRead> reads;
    for (const StoredLine& one : part) reads.push_back({one.page.slot, one.offset, source_.data()});
    bool done = false;
    on_result = [&](FetchResult result) { done = result.ok; };
    store->fetch_lines(0, reads, line, target_.data(), Urgency::demand);
    wait_until([&] { return done; });
    on_result = nullptr;
    for (std::size_t index = 0; index < part.size(); ++index) {
      if (reads[index].bytes == nullptr) continue;
      check_line(reads[index].bytes, part[index], line, marker);
      ++served;
    }
  }
  return served;
}

bool StoreUser::read_by_line(std::span<const Stored> pages) {
  const std::vector<StoredLine> lines = lines_of(pages, line);
  return read_lines(lines) == lines.size();
}

void StoreUser::release(std::span<const Stored> pages) const {
  for (const Stored& page : pages) store->release(page.slot);
}

}  // namespace far::testing
