// What fard reads from a program's LineArea: boxes of any content, and caches that the program has
// written over. fard may refuse, but must not crash, spoil a page or keep anything.

#include "tests/fuzz/fuzzer.h"
#include "tests/pager/scripted_host.h"

namespace far::fuzz {
namespace {

using shim::RowBox;
using testing::kHeap;

constexpr std::string_view kConfig = R"(section = [{ name = "default", line = "128", ways = 3 }])";

Milestone piece_served("a piece is served");
Milestone piece_refused("a piece is refused");
Milestone cache_spoilt("a cache that has lines is written over");

class RowSession {
 public:
  explicit RowSession(Input& input) : input_(input) {
    while (process_.pages.remote() < Pages{32}) host_.grow(process_, 1);
  }

  void run() {
    while (!input_.empty()) {
      const std::size_t action = input_.below(8);
      if (action < 5) post_box();
      if (action == 5) scribble();
      if (action == 6) space_.fault(PageNumber::containing(address()));
      if (action == 7) {
        const std::uint64_t first = address() / kPageSize * kPageSize;
        space_.messages.push_back(
            {.kind = UserfaultMessage::Kind::remove, .words = {first, first + kPageSize}});
      }
      head().growth_done = head().growth_asked.load();
      if (process_.fence.has_task()) space_.finish_task(shim::Outcome::moved, 1);
      host_.poll(process_);
    }
    host_.pager.drop(process_);
    for (int round = 0; round < 1000 && host_.pager.holdings().transfers > 0; ++round) {
      host_.cluster.sleep_until(host_.cluster.now() + std::chrono::microseconds(100));
      host_.pager.poll(host_.cluster.now());
    }
    const StoreStatus status = host_.store->status();
    insist(host_.pager.holdings().transfers == 0, "transfers come back");
    insist(status.used == status.buffered, "slots come back");
    insist(status.failed_fetches == 0, "no page is spoilt");
  }

 private:
  shim::LineArea& area() { return *reinterpret_cast<shim::LineArea*>(space_.line_area().data()); }
  shim::LineCacheHead& head() { return area().caches.front(); }
  /// Host::grow() touches every sixteenth page.
  std::uint64_t address() {
    return (kHeap.first + Pages{16} * (1 + input_.below(32))).address() + input_.below(kPageSize);
  }

  void post_box() {
    RowBox& box = area().boxes.at(input_.below(area().boxes.size()));
    if (box.state == RowBox::done) (box.is_refused(0) ? piece_refused : piece_served).reach();
    box.kind = static_cast<RowBox::Kind>(1 + input_.below(4));
    box.count = 1 + input_.below(8);
    for (RowBox::Piece& piece : std::span(box.pieces).first(box.count)) {
      piece = {address(), 1 + input_.below(128)};
      if (input_.below(16) == 15) piece = input_.take<RowBox::Piece>();
    }
    if (input_.below(16) == 15) box.count = input_.take<std::uint32_t>();
    area().post(box);
  }

  void scribble() {
    const auto start_of = [&](const void* part) {
      return static_cast<std::size_t>(static_cast<const std::byte*>(part) -
                                      space_.line_area().data());
    };
    const std::array starts{std::size_t{0}, start_of(&head()), start_of(&area().boxes),
                            geometry_.tags, geometry_.heats};
    if (head().sets > 0) cache_spoilt.reach();
    const std::size_t offset = starts.at(input_.below(starts.size())) + input_.below(256);
    std::ranges::copy(input_.bytes(input_.below(16) + 1), &space_.line_area()[offset]);
  }

  Input& input_;
  testing::Host host_;
  Process& process_ = host_.start(1000, mib(1), kConfig);
  ScriptedSpace& space_ = space_of(process_);
  const shim::LineGeometry geometry_ = head().geometry;
};

}  // namespace
}  // namespace far::fuzz

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  far::fuzz::Input input(data, size);
  far::fuzz::RowSession(input).run();
  return 0;
}
