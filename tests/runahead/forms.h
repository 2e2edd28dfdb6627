#pragma once

#include <Zydis/Zydis.h>

#include <array>
#include <optional>
#include <random>
#include <span>
#include <string>
#include <vector>

namespace far::runahead::test {

using Random = std::mt19937_64;

/// One instruction.
struct Sample {
  /// Of the one that `start` starts with.
  static std::optional<Sample> decode(std::span<const std::uint8_t> start);

  std::span<const std::uint8_t> code() const { return {bytes.data(), facts.length}; }
  std::span<const ZydisDecodedOperand> operands() const {
    return {all_operands.data(), facts.operand_count};
  }
  bool has_rule() const;
  std::string text() const;

  std::array<std::uint8_t, ZYDIS_MAX_INSTRUCTION_LENGTH> bytes;
  ZydisDecodedInstruction facts;
  std::array<ZydisDecodedOperand, ZYDIS_MAX_OPERAND_COUNT> all_operands;
};

/// The bits of an encoding that choose an operation. The rest choose its operands.
struct Stem {
  ZydisInstructionEncoding encoding{};
  // As VEX numbers them.
  unsigned prefix = 0;
  unsigned map = 0;
  unsigned is_wide = 0;
  unsigned length = 0;
  unsigned opcode = 0;
  /// Its mod is 0 for any memory operand.
  unsigned modrm = 0;
};

/// A mnemonic in one encoding, with operands of certain kinds and sizes.
struct Form {
  /// With random registers, addressing, immediates and further prefixes.
  Sample draw(Random& random) const;

  Sample example;
  std::vector<Stem> stems;
};

/// Found by trying every opcode. It leaves out jumps, and what could harm the test's own process.
const std::vector<Form>& all_forms();

}  // namespace far::runahead::test
