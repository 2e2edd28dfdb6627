#include "preload/sites/sites.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <optional>

#include "preload/sites/callers.h"
#include "preload/sites/elf_file.h"
#include "preload/sites/names.h"

namespace far::sites {
namespace {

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

std::uint32_t look_up(const StackFrame& caller) {
  std::uint32_t matched = caller.in_executable() ? sites_naming_executable()
                                                 : sites_naming(names_module, caller.file());
  ElfFile(caller.file()).for_each_name_at(caller.offset(), [&](std::string_view symbol) {
    matched |= sites_naming(names_function, symbol);
  });
  return matched;
}

std::uint32_t sites_of(const StackFrame& caller, std::uint64_t seed) {
  if (caller.module == nullptr) return 0;
  // The module's name is part of the hash, since another may take its addresses after dlclose.
  std::uint64_t name = seed;
  for (const char letter : std::string_view(caller.module->l_name)) name = name * 131 + letter;
  const std::uint64_t hash = mix(mix(name ^ caller.module->l_addr) ^ caller.address);
  auto answer = answers.find(hash);
  if (!answer) {
    answer = look_up(caller);
    answers.keep(hash, *answer);
  }
  return *answer;
}

}  // namespace

void configure(std::span<const std::string_view> sites) {
  configured = {};
  std::copy_n(sites.begin(), std::min(sites.size(), kMostSites), configured.begin());
  const bool none = std::ranges::all_of(configured, &std::string_view::empty);
  edition.store(none ? 0 : mix(++editions), std::memory_order_release);
}

std::uint32_t match_callers() {
  const std::uint64_t seed = edition.load(std::memory_order_acquire);
  if (seed == 0) return 0;
  const int saved_errno = errno;
  const Callers callers;
  std::uint32_t matched = 0;
  for (const StackFrame& caller : callers.all()) matched |= sites_of(caller, seed);
  errno = saved_errno;
  return matched;
}

}  // namespace far::sites
