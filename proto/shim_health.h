#pragma once

#include "proto/shim_messages.h"

/// How `far run` and fard tell each other how a job is going.
namespace far::shim {

/// The ways in which far can fail to help a job.
enum class Concern : std::uint8_t { never_attached, over_budget, no_room, waiting };

inline constexpr std::array<std::string_view, 4> kConcernNames{"never_attached", "over_budget",
                                                               "no_room", "waiting"};

/// For each Concern, what happened and why, or nothing. The first text for each stays.
struct Concerns {
  std::array<Text<1024>, kConcernNames.size()> texts{};

  std::string_view operator[](Concern concern) const {
    return texts[static_cast<std::size_t>(concern)].view();
  }
  /// Returns whether that is news.
  bool raise(Concern concern, std::string_view text) {
    if (text.empty() || !(*this)[concern].empty()) return false;
    texts[static_cast<std::size_t>(concern)].assign(text);
    return true;
  }
};

/// Follows Welcome. It brings what only `far run` can see: the processes that have not attached.
struct AskHealth {
  Header header{.kind = Kind::ask_health};
  Bytes peak_resident;
  /// The most that one of those had in shared mappings, and in files.
  Bytes peak_shared;
  Bytes peak_file;
  /// Describing the nodes takes time, so it is done only if this is set.
  std::uint32_t about_nodes = 0;
  Text<1024> never_attached;
};

struct Health {
  enum class Nodes : std::uint32_t { connecting, none_up, some_up };

  Header header{.kind = Kind::health};
  Bytes local;
  /// How many ever attached.
  std::uint32_t processes = 0;
  /// A fault is waiting, and none of the job's has been answered for a second.
  std::uint32_t blocked = 0;
  Nodes nodes{};
  /// Names each node that is not up, with the cause.
  Text<2048> node_problems;
  Concerns concerns;
};

}  // namespace far::shim
