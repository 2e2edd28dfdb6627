#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "policies/tuning/profile.h"

namespace far::cli {

/// Where an instruction comes from, whichever process runs it.
struct CodePlace {
  /// Empty for code that was generated as the program ran.
  std::string path;
  /// In that file.
  std::uint64_t offset = 0;

  /// Reads the file's symbols. The result has no misses yet.
  tuning::Function describe() const;
  auto operator<=>(const CodePlace&) const = default;
};

/// The executable mappings of a process at one moment.
class CodeMap {
 public:
  /// From the text of /proc/PID/maps.
  explicit CodeMap(const std::string& maps = {});

  std::optional<CodePlace> find(std::uint64_t address) const;

 private:
  struct Area {
    std::uint64_t start = 0;
    CodePlace place;
  };

  std::map<std::uint64_t, Area> by_end_;
};

/// The maps of the process that has this evictor. Empty if it has ended or is out of reach.
std::string maps_of_evictor(std::uint64_t thread);

}  // namespace far::cli
