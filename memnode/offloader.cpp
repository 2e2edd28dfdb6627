#include "memnode/offloader.h"

#include <sys/mman.h>

#include "base/log.h"
#include "base/ocb.h"
#include "base/scheduling.h"
#include "base/text.h"
#include "memnode/runner.h"

namespace far::memnode {
namespace {

using Cause = Refusal::Cause;
using namespace std::chrono_literals;

constexpr std::uint32_t kMostRunners = 16;
/// Each takes a thread of gRPC's, and leases must not run out of those.
constexpr std::size_t kMostWaiting = 64;
/// Fits a usual run of a scan. Each runner keeps one, since new pages cost more than the run.
constexpr Bytes kSmallestScratch = mib(20);

/// An older CPU would run some instructions as others, and not refuse them.
bool has_level(std::uint32_t level) {
  return level == 1 || (level == 2 && __builtin_cpu_supports("x86-64-v2") != 0) ||
         (level == 3 && __builtin_cpu_supports("x86-64-v3") != 0);
}

/// The tags prove that each page is the one that the host means, even if its slot is in use again.
void decrypt(const v1::RunRequest& message, const RunRequest& request,
             std::span<const SlabMemory> slabs, std::byte* file) {
  std::vector<Ocb> ciphers(message.keys_size());
  for (int index = 0; index < message.keys_size(); ++index) {
    Ocb::Key key;
    std::ranges::copy(message.keys(index), key.begin());
    ciphers[index].set_key(key);
  }
  auto range = request.ranges.begin();
  Pages used;
  for (const offload::StoredPage& page : request.pages) {
    if (range != request.ranges.end() && page.page == range->first)
      used = offload::place_in_file(*range++, used);
    std::byte* plain = file + to_bytes(used).count;
    used += Pages{1};
    if (page.slab == offload::StoredPage::kZeros) {
      std::memset(plain, 0, kPageSize);
      continue;
    }
    const std::span<const std::byte> slab = slabs[page.slab].bytes;
    if (page.offset >= slab.size() / kPageSize)
      throw Refusal(Cause::malformed, "a page lies past its slab");
    if (!ciphers[page.key].open(page.nonce, page.tag, &slab[page.offset * kPageSize], plain))
      throw Refusal(Cause::failed, "one of its pages is damaged, or has changed");
  }
}

}  // namespace

void Offloader::Options::declare(Flags& flags) {
  flags.boolean({"--allow-offload", "", "Run hosts' loops beside their pages, in a sandbox"},
                is_allowed);
  flags.size({"--offload-memory", "", "The most that those loops see at once, beyond --capacity"},
             memory);
  flags.integer({"--offload-seconds", "", "End a loop that runs for longer"}, seconds, 1, 600);
}

Offloader::Offloader(const Options& options, LeaseTable& leases)
    : options_(options),
      leases_(leases),
      runners_(options.is_allowed ? std::min<std::uint32_t>(allowed_cores(), kMostRunners) : 0),
      program_(std::filesystem::read_symlink("/proc/self/exe").replace_filename("far-offload")) {
  if (!options.is_allowed) return;
  check_sandbox();
  std::vector<std::shared_ptr<Scratch>> ready;
  while (ready.size() < runners_ && kSmallestScratch * (ready.size() + 1) <= options_.memory) {
    ready.push_back(take_scratch(kSmallestScratch, [] { return true; }));
    ready.back()->back(kSmallestScratch);
  }
}

void Offloader::check_sandbox() {
  // xor eax, eax; ret
  constexpr std::string_view kReturn = "\x31\xc0\xc3";
  const std::array slices{offload::Slice{0, 1}};
  const auto always = [] { return true; };
  try {
    const std::shared_ptr<Scratch> scratch = take_scratch(Bytes{kPageSize}, always);
    run_in_sandbox(program_, {.image = kReturn, .slices = slices, .pages = &scratch->file}, 60s,
                   always);
  } catch (const std::runtime_error& failure) {
    throw Error("--allow-offload: a trial of the sandbox failed: {}", failure.what());
  }
}

void Offloader::Scratch::back(Bytes wanted) {
  // A lack of memory is then an error, and no SIGBUS.
  const auto populate = [](std::byte* start, std::size_t length) {
    require(Status::of_call(::madvise(start, length, MADV_POPULATE_WRITE)), "find memory");
  };
  for (; backed < wanted; backed += Bytes{kChunkSize}) {
    std::byte* chunk = mapping.data() + backed.count;
    const std::size_t length = std::min((size() - backed).count, kChunkSize);
    // A sandbox maps a huge page far faster. Only a chunk that has a page can become one.
    populate(chunk, kPageSize);
    ::madvise(chunk, length, kCollapse);
    populate(chunk, length);
  }
}

Offloader::Scratch* Offloader::find_or_make(Bytes size) {
  if (std::cmp_greater_equal(std::ranges::count(scratches_, true, &Scratch::is_taken), runners_))
    return nullptr;
  for (Scratch& scratch : scratches_) {
    if (!scratch.is_taken && scratch.size() >= size) return &scratch;
  }
  scratches_.remove_if([](const Scratch& scratch) { return !scratch.is_taken; });
  Bytes total = size;
  for (const Scratch& scratch : scratches_) total += scratch.size();
  if (total > options_.memory) return nullptr;
  Fd file = require(Fd::of_call(::memfd_create("far-pages", MFD_CLOEXEC)), "make a memfd");
  require(Status::of_call(::ftruncate(file.get(), static_cast<off_t>(size.count))), "grow a memfd");
  Mapping mapping = Mapping::shared_by_chunks(file, size);
  return &scratches_.emplace_back(Scratch{std::move(file), std::move(mapping)});
}

std::shared_ptr<Offloader::Scratch> Offloader::take_scratch(Bytes size,
                                                            const std::function<bool()>& wanted) {
  if (size > options_.memory) {
    throw Refusal(
        Cause::no_room,
        fmt::format("it needs {}, which is over the node's --offload-memory", format_size(size)));
  }
  size = std::min(std::max(size, kSmallestScratch), options_.memory);
  const Instant deadline = Clock::now() + 1s;
  std::unique_lock lock(mutex_);
  Scratch* scratch = nullptr;
  while ((scratch = find_or_make(size)) == nullptr) {
    if (waiting_ >= kMostWaiting || Clock::now() > deadline || !wanted())
      throw Refusal(Cause::no_room, "the node is busy with other loops");
    ++waiting_;
    freed_.wait_for(lock, 100ms);
    --waiting_;
  }
  scratch->is_taken = true;
  return {scratch, [this](Scratch* freed) {
            const std::scoped_lock again(mutex_);
            freed->is_taken = false;
            freed->idle_ages = 0;
            freed_.notify_all();
          }};
}

void Offloader::age() {
  const std::scoped_lock lock(mutex_);
  scratches_.remove_if([](Scratch& scratch) {
    if (scratch.is_taken || ++scratch.idle_ages != 2) return false;
    if (scratch.size() > kSmallestScratch) return true;
    std::memset(scratch.mapping.data(), 0, std::min(scratch.backed, scratch.size()).count);
    return false;
  });
}

std::string Offloader::run(const Credentials& caller, const v1::RunRequest& message,
                           const std::function<bool()>& wanted) {
  if (!options_.is_allowed) throw Refusal(Cause::not_allowed, "the node lacks --allow-offload");
  const std::vector<std::uint64_t> ids(message.slab_ids().begin(), message.slab_ids().end());
  std::shared_ptr<const std::vector<SlabMemory>> slabs = leases_.pin(caller, ids);
  const RunRequest request(message);
  ++runs_;
  try {
    if (!has_level(request.job.shape.cpu_level)) {
      throw Refusal(Cause::failed, fmt::format("the node's CPU is not an x86-64-v{}",
                                               request.job.shape.cpu_level));
    }
    const std::shared_ptr<Scratch> scratch = take_scratch(to_bytes(request.file_size), wanted);
    scratch->back(to_bytes(request.file_size));
    decrypt(message, request, *std::exchange(slabs, nullptr), scratch->mapping.data());
    return run_in_sandbox(
        program_, {request.job, message.image(), request.slices, request.ranges, &scratch->file},
        std::chrono::seconds(options_.seconds), wanted);
  } catch (const Refusal&) {
    ++failures_;
    throw;
  } catch (const Error& error) {
    ++failures_;
    log::warning("cannot run a host's loop: {}", error.what());
    throw Refusal(Cause::failed, error.what());
  }
}

}  // namespace far::memnode
