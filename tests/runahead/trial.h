#pragma once

#include "runahead/machine/block.h"
#include "tests/runahead/cpu.h"
#include "tests/runahead/forms.h"

namespace far::runahead::test {

/// Some instructions that the processor has run from a random state, to hold the interpreter to.
class Trial {
 public:
  Trial(Cpu& cpu, Random& random);

  /// Points the operands of `sample` into the snapshot's memory and runs it. After the first, that
  /// takes further instructions. Returns the signal of a trap, or SIGSEGV if they cannot be pointed
  /// there, and then nothing is added. A jump goes to the landing, and must be the last.
  int add(Sample sample);

  // These describe the first fault that they find, or return nothing.
  /// With every input known, the results are the processor's. Where a single instruction has a
  /// rule, they are also known.
  std::string check_known();
  /// With random parts of the inputs unknown and wrong, all that is still known is right.
  std::string check_partly_known();

 private:
  struct Outcome {
    Block block;
    State state;
    decltype(Snapshot::memory) bytes;
    decltype(Snapshot::memory) known;
    Value next;
  };

  Outcome interpret(State state, bool blurs_memory);
  std::string find_wrong(const Outcome& outcome, bool in_memory) const;
  std::string find_unknown(const Outcome& outcome) const;
  std::string describe(const std::string& fault) const;

  Cpu& cpu_;
  Random& random_;
  Snapshot before_;
  Snapshot after_;
  std::vector<Sample> samples_;
  std::vector<std::uint8_t> code_;
  /// The registers that the first instruction's addresses depend on.
  std::vector<std::uint8_t> pointers_;
  bool has_jumped_ = false;
};

}  // namespace far::runahead::test
