#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <string_view>

#include "base/size.h"
#include "base/units.h"

/// What libfar.so and `far run` say to fard over its Unix socket. Each message is one of these
/// structures, whole, in one packet. Any request may be answered by a Refusal.
namespace far::shim {

inline constexpr std::uint16_t kVersion = 9;
inline constexpr const char* kDefaultSocket = "/run/far/fard.sock";
/// Beside the socket is another, open to all, for processes that have dropped their privileges. It
/// takes only a secret: a Resume, or a Hello with a job's key.
inline constexpr std::string_view kResumeSuffix = ".resume";
/// And another that serves proto/daemon.proto.
inline constexpr std::string_view kApiSuffix = ".api";
inline constexpr Bytes kDefaultMinHeap = mib(16);
inline constexpr std::size_t kMostSections = 32;
inline constexpr std::size_t kMostContexts = 256;
inline constexpr std::size_t kLongestName = 255;
inline constexpr std::size_t kLongestConfig = 64 * 1024UL;
inline constexpr std::size_t kLongestNodeList = 1024;
inline constexpr std::uint32_t kHighestPriority = 7;
inline constexpr std::uint32_t kDefaultPriority = 3;
/// The default, or as near to it as the user may go.
inline constexpr std::uint32_t kUnsetPriority = UINT32_MAX;
inline constexpr Percentage kMostStall = percent(50);

enum class Kind : std::uint16_t {
  hello = 1,
  welcome,
  refusal,
  attach,
  resume,
  attached,
  nudge,
  ask_stats,
  stats,
  reserve,
  reserved,
  ask_trace,
  trace,
  context_table,
  fork_gate,
  ask_pass,
  pass,
  ask_health,
  health,
  ask_cores,
  cores,
  region_request,
  region_reply,
  region_seal,
  region_facts,
  content,
  offload_request,
  offload_plan,
  offload_result,
};

struct Header {
  std::array<char, 4> magic{'f', 'a', 'r', 's'};
  std::uint16_t version = kVersion;
  Kind kind{};

  bool operator==(const Header&) const = default;
};

template <std::size_t Capacity>
struct Text {
  std::uint32_t size = 0;
  std::array<char, (Capacity + 3) / 4 * 4> letters{};

  /// Keeps what fits, and says whether that was all.
  bool assign(std::string_view text) {
    size = static_cast<std::uint32_t>(std::min(text.size(), Capacity));
    std::copy_n(text.begin(), size, letters.begin());
    return size == text.size();
  }
  std::string_view view() const { return {letters.data(), std::min<std::size_t>(size, Capacity)}; }
};

/// What a process sees of the nearest cgroup that limits its memory; all zeros if none does.
struct CgroupUse {
  /// The same from every namespace.
  std::uint64_t id = 0;
  Bytes limit;
  /// What the kernel cannot reclaim: anonymous memory, the heap included, and the rest.
  Bytes anonymous;
  Bytes other;
};

/// A secret that names one process, or one job, to fard. Zeros name none.
using Token = std::array<std::uint64_t, 2>;

/// How a Hello finds its job. A name is looked for among the sender's own jobs, and is opened if it
/// is not there. A key admits anyone to the job that has both that key and that name.
enum class Entry : std::uint64_t { by_name, by_key_or_name, by_key };

/// Opens or joins a job, which lasts while a connection or a process holds it. Whoever opens it
/// sets its budget, priority and sections; an empty `job` is a new job with no name.
struct Hello {
  Header header{.kind = Kind::hello};
  /// Zero leaves it to the config, and then to the cgroup's limit or the host's budget.
  Bytes local;
  CgroupUse cgroup;
  Entry entry = Entry::by_name;
  /// A job that this opens gets it too, so that a key outlasts fard's state. With none, fard picks.
  Token key{};
  std::uint32_t priority = kUnsetPriority;
  /// How many of `own_nodes` hold each page, and an Encryption for them. Zero is automatic.
  std::uint16_t own_replicas = 0;
  std::uint16_t own_encryption = 0;
  /// Numeric HOST:PORTs with commas between, to be used in place of the host's nodes.
  Text<kLongestNodeList> own_nodes;
  Text<kLongestName> job;
  Text<kLongestName> command;
  /// Only for error messages: fard opens no path on a program's behalf.
  Text<kLongestName> config_name;
  Text<kLongestConfig> config;
  /// Unless zero, the job finds its own budget by this, and any other is only where that starts.
  Percentage max_stall;
};

/// Sends allocations of `min_size` to `max_size`, made by `site` if there is one, to `section`.
struct Rule {
  Bytes min_size;
  Bytes max_size;
  std::uint32_t section = 0;
  Text<kLongestName> site;
};

/// A rule that has any of these takes only allocations from their calling contexts.
struct ContextRule {
  std::uint64_t context = 0;
  std::uint64_t rule = 0;
};

/// Answers Hello, and carries /dev/userfaultfd. Section 0 takes what no rule matches.
struct Welcome {
  Header header{.kind = Kind::welcome};
  Bytes local;
  Token key{};
  /// Some section has `offload = true`.
  std::uint64_t offloads = 0;
  std::uint64_t section_count = 0;
  std::array<Text<kLongestName>, kMostSections> section_names{};
  std::uint64_t rule_count = 0;
  std::array<Rule, kMostSections> rules{};
  std::uint64_t context_count = 0;
  std::array<ContextRule, kMostContexts> contexts{};
};

struct Refusal {
  Header header{.kind = Kind::refusal};
  Text<1024> reason;
};

/// The short lines that a process's compiled loops would use. Zeros if it has none.
struct WantedLines {
  std::uint32_t size = 0;
  std::uint32_t ways = 0;
};

/// Follows Welcome, and carries a new userfaultfd.
struct Attach {
  Header header{.kind = Kind::attach};
  /// A forked child that reads this page finds its own Token there.
  PageNumber identity;
  WantedLines lines;
};

/// Opens the connection of a process that fard knows: a forked child, or one that lost its socket,
/// which sends along its userfaultfd, its Channel's memory, its gate and its holder, as far as it
/// has them.
struct Resume {
  Header header{.kind = Kind::resume};
  Token token{};
};

/// Answers Attach and Resume. Carries the userfaultfd, the Channel's memory and /dev/userfaultfd.
struct Attached {
  Header header{.kind = Kind::attached};
  Token token{};
  std::uint64_t has_gate = 0;
};

/// Either way: look at the Channel.
struct Nudge {
  Header header{.kind = Kind::nudge};
};

/// Where a process's fork gate is registered. The kernel delivers fork events in the order of
/// addresses, so the gate's comes after the heap's.
struct GatePages {
  static constexpr Pages kWitnesses{32};
  static constexpr Pages kSize = Pages{4} + kWitnesses;

  explicit constexpr GatePages(PageNumber identity)
      : all(PageRange::of(identity + Pages{1}, kSize - kWitnesses)) {}

  PageRange all;
  /// fard lets go of these for a moment, to tell relatives apart.
  PageRange search = PageRange::of(all.first + Pages{1}, Pages{1});
  PageRange match = PageRange::of(all.end - Pages{1}, Pages{1});
  /// Above the gate. fard registers them one by one, so that a child shows when it was copied.
  PageRange witnesses = PageRange::of(all.end, kWitnesses);
};

/// Follows Attached. It carries a userfaultfd for the GatePages, which is new unless fard
/// `has_gate`, and the process's smaps file and /proc if it has them. It comes back, with a new
/// holder if one is wanted.
struct ForkGate {
  Header header{.kind = Kind::fork_gate};
  std::uint32_t wants_holder = 0;
  /// The evictor will put it in an io_uring that every child inherits a mapping of.
  std::uint32_t maps_holder = 0;
};

/// Follows Welcome. From then on the connection only holds the job open, so anyone may inherit it.
struct AskPass {
  Header header{.kind = Kind::ask_pass};
};

/// Is left unread, so that every program which inherits the connection finds the job's key in it.
struct Pass {
  Header header{.kind = Kind::pass};
  Token key{};
};

struct AskStats {
  Header header{.kind = Kind::ask_stats};
};

struct Stats {
  Header header{.kind = Kind::stats};
  /// The job's processes that are still alive.
  std::uint32_t processes = 0;
  /// The object that `far run --stats` writes.
  Text<kLongestConfig> json;
};

/// Follows Welcome, and asks that `size` stay leased while the job lasts. Repeat it until it is
/// met.
struct Reserve {
  Header header{.kind = Kind::reserve};
  Bytes size;
};

struct Reserved {
  Header header{.kind = Kind::reserved};
  /// What is still to be leased.
  Bytes missing;
};

inline constexpr std::size_t kLongestMessage = sizeof(Hello);

template <typename Message>
std::span<const std::byte> encode(const Message& message) {
  return std::as_bytes(std::span(&message, 1));
}

/// Fills `message` if `packet` is exactly one of its kind and version.
template <typename Message>
bool decode(std::span<const std::byte> packet, Message& message) {
  if (packet.size() != sizeof message) return false;
  if (std::memcmp(packet.data(), &message.header, sizeof(Header)) != 0) return false;
  std::memcpy(&message, packet.data(), sizeof message);
  return true;
}

}  // namespace far::shim
