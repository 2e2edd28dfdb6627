#pragma once

#include <Zydis/Zydis.h>

#include <span>

#include "runahead/machine/block.h"

namespace far::runahead {

/// One decoded instruction, and the means to write its steps at the end of a block.
class Instruction {
 public:
  using Operand = ZydisDecodedOperand;

  /// A register plus a number, as an Op's second operand is.
  struct Source {
    std::uint8_t name = always_zero;
    std::uint64_t number = 0;
  };

  explicit Instruction(Block& block) : block_(block), offset_(block.end - block.start) {}
  /// Moves the block's end past it. Returns false if `code` starts with no whole instruction.
  bool decode(std::span<const std::uint8_t> code);

  const ZydisDecodedInstruction& facts() const { return facts_; }
  ZydisMnemonic name() const { return facts_.mnemonic; }
  Block& block() const { return block_; }
  /// Those that assembly shows, less any mask. Past the last, it gives an unused one.
  const Operand& operator[](std::size_t index) const { return shown_.at(index); }
  std::size_t count() const { return count_; }
  std::span<const Operand> all() const { return {all_.data(), facts_.operand_count}; }
  /// In bytes.
  static std::uint8_t size_of(const Operand& operand) { return operand.size / 8; }

  /// A general register or a mask, other than ah and its kin.
  static bool is_integer(const Operand& operand);
  static bool is_vector(const Operand& operand);
  static bool is_memory(const Operand& operand) {
    return operand.type == ZYDIS_OPERAND_TYPE_MEMORY;
  }
  /// Its place in State's registers or vectors.
  static std::uint8_t index_of(ZydisRegister name);
  bool has_same(std::size_t one, std::size_t other) const;

  Op& emit(Op op);
  /// A step whose address is that of `operand`.
  Op& emit_at(const Operand& operand, Op op);
  std::uint8_t temporary() { return next_temporary_++; }
  std::uint8_t temporary_vector() { return next_vector_++; }

  /// For any integer operand. The bytes above its size may be anything.
  Source read(const Operand& operand);
  std::uint8_t read_register(const Operand& operand);
  void write(const Operand& operand, std::uint8_t source);
  /// Emits `op`, with its result going to `operand`.
  void emit_to(const Operand& operand, Op op);

 private:
  Block& block_;
  std::uint8_t offset_;
  ZydisDecodedInstruction facts_{};
  std::array<Operand, ZYDIS_MAX_OPERAND_COUNT> all_{};
  std::array<Operand, ZYDIS_MAX_OPERAND_COUNT_VISIBLE> shown_{};
  std::size_t count_ = 0;
  std::uint8_t next_temporary_ = first_temporary;
  std::uint8_t next_vector_ = kFirstTemporaryVector;
};

// Each returns false, and has emitted nothing, if the instruction is not of its kind.
bool translate_integer(Instruction& instruction);
bool translate_vector(Instruction& instruction);

}  // namespace far::runahead
