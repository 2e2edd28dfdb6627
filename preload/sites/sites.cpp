#include "preload/sites/sites.h"

#include <dlfcn.h>
#include <link.h>
#include <unistd.h>
#include <unwind.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <optional>

#include "preload/sites/elf_file.h"
#include "preload/sites/names.h"

namespace far::sites {
namespace {

constexpr int kMostCallers = 16;
constexpr const char* kExecutable = "/proc/thread-self/exe";

std::uint64_t mix(std::uint64_t bits) {
  constexpr std::uint64_t kOdd = 0x9e3779b97f4a7c15ULL;
  bits = (bits ^ bits >> 32U) * kOdd;
  bits = (bits ^ bits >> 29U) * kOdd;
  return bits ^ bits >> 32U;
}

/// The sites that each caller matched. An entry is one word, half of a hash and then the answer, so
/// there is no lock for a fork or a signal to catch held.
class Answers {
 public:
  std::optional<std::uint32_t> find(std::uint64_t hash) {
    for (const auto& entry : bucket(hash)) {
      const std::uint64_t word = entry.load(std::memory_order_relaxed);
      if ((word & ~kAnswerBits) == tag(hash)) return static_cast<std::uint32_t>(word);
    }
    return {};
  }

  void keep(std::uint64_t hash, std::uint32_t answer) {
    Bucket& entries = bucket(hash);
    const auto unused = std::ranges::find_if(entries, [](const auto& word) { return word == 0; });
    auto& entry = unused != entries.end() ? *unused : entries[replaced_++ % entries.size()];
    entry.store(tag(hash) | answer, std::memory_order_relaxed);
  }

 private:
  using Bucket = std::array<std::atomic<std::uint64_t>, 8>;
  static constexpr std::uint64_t kAnswerBits = UINT32_MAX;

  static std::uint64_t tag(std::uint64_t hash) { return (hash | 1ULL << 63U) & ~kAnswerBits; }
  Bucket& bucket(std::uint64_t hash) { return buckets_[hash % buckets_.size()]; }

  std::array<Bucket, 4096> buckets_{};
  std::atomic<std::uint32_t> replaced_{0};
};

constinit std::array<std::string_view, kMostSites> configured{};
/// Part of every hash, so that answers about earlier sites are never found. Zero means no sites.
constinit std::atomic<std::uint64_t> edition{0};
constinit std::uint64_t editions = 0;
constinit Answers answers;

std::uint32_t sites_naming(bool (*names)(std::string_view, std::string_view),
                           std::string_view what) {
  std::uint32_t matched = 0;
  for (std::size_t site = 0; site < configured.size(); ++site) {
    if (names(configured[site], what)) matched |= 1U << site;
  }
  return matched;
}

/// By the name that it was run under, and by that of the file behind any links.
std::uint32_t sites_naming_executable() {
  std::array<char, 1024> path{};
  const ssize_t size = std::max<ssize_t>(::readlink(kExecutable, path.data(), path.size()), 0);
  return sites_naming(names_module, {path.data(), static_cast<std::size_t>(size)}) |
         sites_naming(names_module, program_invocation_short_name);
}

std::uint32_t look_up(std::uintptr_t address, const link_map& module) {
  const bool is_executable = module.l_name[0] == '\0';
  std::uint32_t matched =
      is_executable ? sites_naming_executable() : sites_naming(names_module, module.l_name);
  ElfFile(is_executable ? kExecutable : module.l_name)
      .for_each_name_at(address - module.l_addr, [&](std::string_view symbol) {
        matched |= sites_naming(names_function, symbol);
      });
  return matched;
}

// Unlike dladdr and dl_iterate_phdr, this takes none of the loader's locks.
const link_map* module_at(std::uintptr_t address) {
  dl_find_object found;
  return _dl_find_object(reinterpret_cast<void*>(address), &found) == 0 ? found.dlfo_link_map
                                                                        : nullptr;
}

struct Walk {
  void visit(std::uintptr_t address) {
    const link_map* module = module_at(address);
    if (module == own_module) return;
    ++callers;
    if (module == nullptr) return;

    // The module's name is part of the hash, since another may take its addresses after dlclose.
    std::uint64_t name = seed;
    for (const char letter : std::string_view(module->l_name)) name = name * 131 + letter;
    const std::uint64_t hash = mix(mix(name ^ module->l_addr) ^ address);
    auto answer = answers.find(hash);
    if (!answer) {
      answer = look_up(address, *module);
      answers.keep(hash, *answer);
    }
    matched |= *answer;
  }

  std::uint64_t seed = 0;
  const link_map* own_module = nullptr;
  int callers = 0;
  std::uint32_t matched = 0;
};

_Unwind_Reason_Code visit_frame(_Unwind_Context* frame, void* argument) {
  Walk& walk = *static_cast<Walk*>(argument);
  // A return address may lie just past the end of the function that made the call.
  walk.visit(_Unwind_GetIP(frame) - 1);
  return walk.callers < kMostCallers ? _URC_NO_REASON : _URC_END_OF_STACK;
}

}  // namespace

void configure(std::span<const std::string_view> sites) {
  configured = {};
  std::copy_n(sites.begin(), std::min(sites.size(), kMostSites), configured.begin());
  const bool none = std::ranges::all_of(configured, &std::string_view::empty);
  edition.store(none ? 0 : mix(++editions), std::memory_order_release);
}

std::uint32_t match_callers() {
  Walk walk{.seed = edition.load(std::memory_order_acquire)};
  if (walk.seed == 0) return 0;
  const int saved_errno = errno;
  walk.own_module = module_at(reinterpret_cast<std::uintptr_t>(&visit_frame));
  _Unwind_Backtrace(visit_frame, &walk);
  errno = saved_errno;
  return walk.matched;
}

}  // namespace far::sites
