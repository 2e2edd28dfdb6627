// A worker's state directory, as a killed daemon left it, and then damaged. The next daemon may
// refuse it, but one that takes it must be able to use it.

#include <filesystem>
#include <fstream>
#include <set>

#include "base/log.h"
#include "client/daemon/budgets/job_budgets.h"
#include "client/pager/pager.h"
#include "tests/fuzz/scripted_space.h"
#include "tests/store/simulated_cluster.h"
#include "tests/store/store_user.h"

namespace far::fuzz {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr PageRange kHeap = PageRange::of(PageNumber{1U << 20U}, kChunkPages * 2);
constexpr std::size_t kPlaceSize = 64;
constexpr Bytes kLine{256};

Milestone file_damaged("a file is damaged");
Milestone state_refused("the state is refused");
Milestone process_served("a recovered process is served");
Milestone line_served("a recovered line is served");

/// A page with short lines, which the first life leaves in the write buffer.
testing::Stored lined_page{.content = 1};

/// One life of a worker. Its constructor throws Error where the worker's would.
struct Life {
  explicit Life(const fs::path& directory)
      : store(
            (cluster.add_node(), cluster.open_store({.state_dir = directory,
                                                     .memnodes = {testing::SimulatedCluster::kName},
                                                     .slab_size = mib(2),
                                                     .write_buffer = mib(2)}))),
        tables(directory),
        pager(tables, *store,
              [] {
                return shim::Token{1, 1};
              }),
        budgets(0, ledger, pager.jobs(), pager.processes()) {
    pager.replay_journals([](const UserfaultMessage&) { return std::make_unique<ScriptedSpace>(); },
                          cluster.now());
    if (store->is_valid(lined_page.slot)) store->retain(lined_page.slot);
    store->finish_recovery();
  }

  void poll(int rounds) {
    for (; rounds > 0; --rounds) {
      cluster.sleep_until(cluster.now() + 1ms);
      pager.poll(cluster.now());
    }
  }

  testing::SimulatedCluster cluster{1};
  std::unique_ptr<NodeStore> store;
  Tables tables;
  Pager pager;
  BudgetLedger ledger{mib(8)};
  JobBudgets budgets;
};

/// Leaves a job, a parent and its child, pages on the node and in the write buffer, and a journal.
void live_first_life(const fs::path& directory) {
  Life life(directory);
  const auto hello = std::make_unique<shim::Hello>();
  hello->local = mib(1);
  hello->job.assign("job");
  hello->config.assign("[[section]]\nname = \"a\"\nsize = \"25%\"\nways = 2\n");
  Process& process = life.pager.attach(life.budgets.open_job(0, *hello),
                                       std::make_unique<ScriptedSpace>(), PageNumber{1});
  ScriptedSpace& space = space_of(process);
  space.connect();
  space.request({.kind = shim::Request::Kind::track, .range = kHeap});
  const auto is_enough = [&] {
    const StoreStatus status = life.store->status();
    return status.buffered > Pages{} && status.used > status.buffered;
  };
  for (std::uint64_t step = 0; !is_enough(); ++step) {
    insist(step < 10'000, "the first life evicts pages");
    space.fault(kHeap.first + Pages{step * 7 % kHeap.size().count});
    if (process.fence.has_task()) space.finish_task(shim::Outcome::moved, 1);
    life.pager.on_readable(process.id);
    life.poll(1);
  }
  std::array<std::byte, kPageSize> page{};
  testing::fill_page(page.data(), lined_page.content);
  life.store->put(std::array<const std::byte*, 1>{page.data()}, {&lined_page.slot, 1}, {},
                  KeyId::secret, kLine);
  space.messages = {{.kind = UserfaultMessage::Kind::fork},
                    {.kind = UserfaultMessage::Kind::remap,
                     .words = {kHeap.first.address(), kHeap.end.address(), kHeap.length() / 4}}};
  static_cast<void>(process.mirror.receive(
      0, 2, [&](std::span<UserfaultMessage> places) { return space.read(places); }));
}

struct File {
  std::string name;
  std::string content;
  /// Where it holds anything, or soon after. Damage elsewhere is seldom read.
  std::vector<std::size_t> places;
};

std::vector<File> make_files() {
  const testing::TemporaryDirectory directory;
  live_first_life(directory.path);
  std::vector<File> files;
  for (const fs::path& path :
       std::set<fs::path>(fs::directory_iterator(directory.path), fs::directory_iterator())) {
    File& file = files.emplace_back(File{.name = path.filename()});
    std::ifstream stream(path, std::ios::binary);
    file.content.assign(std::istreambuf_iterator<char>(stream), {});
    for (std::size_t at = file.content.find_first_not_of('\0'); at != std::string::npos;
         at = file.content.find_first_not_of('\0', file.places.back() + kPlaceSize)) {
      file.places.push_back(at / kPlaceSize * kPlaceSize);
    }
  }
  return files;
}

void damage(const fs::path& directory, const File& file, Input& input) {
  const fs::path path = directory / file.name;
  file_damaged.reach();
  const std::size_t how = input.below(16);
  if (how == 15) return fs::resize_file(path, input.take<std::uint32_t>() % (1U << 19U));
  std::size_t at = file.places[input.below(file.places.size())] + input.below(256);
  if (how == 14) at = input.take<std::uint32_t>() % file.content.size();
  const auto bytes = input.bytes(input.below(8) + 1);
  std::fstream(path, std::ios::binary | std::ios::in | std::ios::out)
      .seekp(static_cast<std::streamoff>(at))
      .write(reinterpret_cast<const char*>(bytes.data()),
             static_cast<std::streamsize>(bytes.size()));
}

void read_a_line(Life& life) {
  if (!life.store->is_valid(lined_page.slot)) return;
  const Mapping target = Mapping::anonymous(kib(4));
  life.store->add_memory(target.bytes());
  LineRead read{lined_page.slot, 512};
  life.store->fetch_lines(0, {&read, 1}, kLine, target.data(), Urgency::demand);
  FetchResult result;
  insist(life.store->poll(life.cluster.now(), {&result, 1}) == 1, "lines wait for no node");
  life.store->remove_memory(target.bytes());
  life.store->release(lined_page.slot);
  if (read.bytes == nullptr) return;
  testing::check_line(read.bytes, {lined_page, read.offset}, kLine);
  line_served.reach();
}

void use(Life& life) {
  read_a_line(life);
  for (Process* process : life.pager.processes().all()) {
    if (process == nullptr || process->fence.has_ended()) continue;
    process_served.reach();
    if (!process->space) life.pager.resume(*process, std::make_unique<ScriptedSpace>());
    for (std::uint64_t page = 0; page < kHeap.size().count; page += 91) {
      space_of(*process).fault(kHeap.first + Pages{page});
    }
  }
  life.poll(8);
  life.budgets.review();
  static_cast<void>(life.store->status());
  for (Process* process : life.pager.processes().all()) life.pager.drop(*process);
}

}  // namespace
}  // namespace far::fuzz

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace far;
  static const auto files = (log::start("fuzzer", log::Level::error), fuzz::make_files());
  const testing::TemporaryDirectory directory;
  for (const fuzz::File& file : files) {
    // The zeros at the end are left as a hole.
    std::ofstream(directory.path / file.name, std::ios::binary)
        << std::string_view(file.content).substr(0, file.places.back() + fuzz::kPlaceSize);
    std::filesystem::resize_file(directory.path / file.name, file.content.size());
  }
  fuzz::Input input(data, size);
  for (std::size_t count = input.below(8); count > 0 && !input.empty(); --count) {
    fuzz::damage(directory.path, files[input.below(files.size())], input);
  }
  std::optional<fuzz::Life> life;
  try {
    life.emplace(directory.path);
  } catch (const Error&) {
    fuzz::insist(size > 0, "sound state is taken");
    fuzz::state_refused.reach();
    return 0;
  }
  fuzz::use(*life);
  return 0;
}
