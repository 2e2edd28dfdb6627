// store_churn READY_FD STATE_DIR plain|encrypt NODE...
// Checks the heap that its last run left, says so, and rewrites it until it is killed.

#include <algorithm>
#include <random>

#include "base/error.h"
#include "base/log.h"
#include "base/service.h"
#include "client/store/state_file.h"
#include "tests/store/real_store_user.h"

namespace far::testing {
namespace {

constexpr std::size_t kHeapPages = 1500;
constexpr Bytes kLine{1024};
/// Contents from here on are of pages with lines.
constexpr std::uint32_t kWithLines = 1U << 31U;

/// Eight bytes, so that one store replaces it.
struct alignas(8) Entry {
  Slot slot;
  std::uint32_t content;
};

std::vector<Stored> pages_of(std::span<const Entry> heap) {
  std::vector<Stored> pages;
  for (const Entry entry : heap) {
    if (entry.slot != Slot::none) pages.push_back({entry.slot, entry.content});
  }
  return pages;
}

[[noreturn]] void churn(StoreUser& user, std::span<Entry> heap) {
  std::mt19937 random(static_cast<std::uint32_t>(::getpid()));
  user.last_content = random() / 4;
  while (true) {
    user.last_content ^= kWithLines;
    user.line = user.last_content >= kWithLines ? kLine : Bytes{};
    std::size_t position = random();
    for (const Stored& page : user.write(Pages{1 + random() % 200})) {
      const Entry entry{page.slot, static_cast<std::uint32_t>(page.content)};
      const Entry old = std::atomic_ref(heap[position++ % heap.size()]).exchange(entry);
      if (old.slot != Slot::none) user.store->release(old.slot);
    }
  }
}

/// Lines may be null, as after a late seal, but no node has done anything wrong.
void check_lines(StoreUser& user, std::vector<Stored> pages) {
  user.line = kLine;
  const auto whole =
      std::ranges::partition(pages, [](Stored page) { return page.content >= kWithLines; });
  if (user.read_lines(lines_of(whole, kLine)) > 0) throw Error("a slot has kept its old tags");
  user.read_lines(lines_of(std::span(pages.begin(), whole.begin()), kLine));
  for (const NodeStatus& node : user.store->status().nodes) {
    if (node.bad_pages > 0) throw Error("a line does not match its tag");
  }
}

void run(const std::vector<std::string>& arguments) {
  log::start("store_churn", log::Level::warning);
  RealStoreUser user;
  user.options = {
      .state_dir = arguments.at(1),
      .memnodes = {arguments.begin() + 3, arguments.end()},
      .encryption = arguments.at(2) == "encrypt" ? Encryption::always : Encryption::never,
      .replicas = 2,
      .slab_size = mib(2),
      .write_buffer = mib(2)};
  const Bytes size{kHeapPages * sizeof(Entry)};
  MappedFile table(user.options.state_dir / "heap", size);
  require(table.grow_to(size), "grow the table");
  const std::vector<Stored> pages = pages_of(table.elements<Entry>());
  user.start(pages);
  if (!user.read(pages)) throw Error("a page is lost");
  check_lines(user, pages);
  announce_ready(std::stoi(arguments.at(0)), "all pages are right");
  churn(user, table.elements<Entry>());
}

}  // namespace
}  // namespace far::testing

int main(int argc, char** argv) { far::testing::run({argv + 1, argv + argc}); }
