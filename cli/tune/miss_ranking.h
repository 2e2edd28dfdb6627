#pragma once

#include <functional>
#include <memory>
#include <unordered_map>

#include "cli/tune/code_map.h"
#include "proto/shim_profile.h"

namespace far::cli {

/// Counts a trace's misses by function. It names each instruction as the trace arrives, since the
/// process and its files may be gone by the end.
class MissRanking {
 public:
  using ReadMaps = std::function<std::string(std::uint64_t evictor_thread)>;

  explicit MissRanking(ReadMaps read_maps = maps_of_evictor) : read_maps_(std::move(read_maps)) {}

  void add(const shim::TraceEvent& event);
  /// Those that missed most come first.
  std::vector<tuning::Function> functions() const;

 private:
  struct Process {
    std::uint64_t evictor_thread = 0;
    /// When `code` was last read, on the trace's clock.
    std::int64_t read_at = 0;
    std::shared_ptr<const CodeMap> code = std::make_shared<CodeMap>();
    /// The instructions that have missed lately.
    std::unordered_map<std::uint64_t, tuning::Function*> known;
  };

  Process& follow(const shim::TraceEvent& event);
  void read_code(Process& process) const;
  tuning::Function* function_at(Process& process, std::uint64_t address);
  tuning::Function* function_of(const tuning::Function& found);

  ReadMaps read_maps_;
  std::map<std::uint32_t, Process> processes_;
  std::map<CodePlace, tuning::Function*> places_;
  /// By module and label.
  std::map<std::pair<std::string, std::string>, tuning::Function> functions_;
};

}  // namespace far::cli
