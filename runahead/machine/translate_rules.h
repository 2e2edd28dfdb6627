#pragma once

#include <functional>
#include <map>
#include <string>

#include "runahead/machine/instruction.h"

/// What the rules for vector instructions share: how they read operands, and write results.
namespace far::runahead::vector_rules {

using Code = Op::Code;
using Operand = Instruction::Operand;
/// Emits the steps of one kind of instruction.
using Rule = std::function<void(Instruction&)>;

struct Rules {
  void add(std::initializer_list<std::string> names, const Rule& rule) {
    for (const std::string& name : names) by_name[name] = rule;
  }

  /// The mnemonic, less the "v" of AVX.
  std::map<std::string, Rule, std::less<>> by_name;
};

bool is_masked(const Instruction& in);
/// The whole register, where Zydis gives only the part that is used.
std::uint8_t length_of(const Operand& operand);
/// How many operands there are, besides an immediate.
std::size_t named_count(const Instruction& in);
unsigned immediate_of(const Instruction& in);
std::uint8_t read_vector(Instruction& in, const Operand& operand);
/// Emits `op`, with its result going to the first operand, through any mask. A comparison's goes to
/// a mask register as one bit for each lane.
void emit_result(Instruction& in, Op op);
/// With the last two operands as its sources. SSE's first is also the target, and AVX has a third.
Op on_sources(Instruction& in, Code code);

/// Of so many bytes, or of all for zero.
Rule move(std::uint8_t bytes = 0);
void add_shuffles(Rules& rules);

}  // namespace far::runahead::vector_rules
