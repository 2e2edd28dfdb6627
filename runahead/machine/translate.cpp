#include "runahead/machine/translate.h"

#include <algorithm>

#include "runahead/machine/execute.h"
#include "runahead/machine/instruction.h"

namespace far::runahead {
namespace {

using Code = Op::Code;
using Exit = Block::Exit;

bool stops(const Instruction& instruction) {
  switch (instruction.facts().meta.category) {
    case ZYDIS_CATEGORY_SYSCALL:
    case ZYDIS_CATEGORY_INTERRUPT:
    case ZYDIS_CATEGORY_IO:
    case ZYDIS_CATEGORY_IOSTRINGOP:
      return true;
    default:
      break;
  }
  switch (instruction.name()) {
    case ZYDIS_MNEMONIC_UD0:
    case ZYDIS_MNEMONIC_UD1:
    case ZYDIS_MNEMONIC_UD2:
    case ZYDIS_MNEMONIC_PAUSE:
    // Strings are taken to run forwards, and the thread pointer to stay.
    case ZYDIS_MNEMONIC_STD:
    case ZYDIS_MNEMONIC_WRFSBASE:
      return true;
    default:
      return (instruction.facts().attributes & ZYDIS_ATTRIB_IS_PRIVILEGED) != 0;
  }
}

bool jumps(const Instruction& instruction) {
  return std::ranges::any_of(instruction.all(), [](const Instruction::Operand& operand) {
    return operand.type == ZYDIS_OPERAND_TYPE_REGISTER &&
           ZydisRegisterGetClass(operand.reg.value) == ZYDIS_REGCLASS_IP;
  });
}

Exit translate_jump(Instruction& instruction) {
  const ZydisDecodedInstruction& facts = instruction.facts();
  Block& block = instruction.block();
  if (facts.meta.branch_type == ZYDIS_BRANCH_TYPE_FAR) return Exit::stop;
  const bool is_direct = instruction[0].type == ZYDIS_OPERAND_TYPE_IMMEDIATE;
  if (is_direct) block.target = block.end + instruction[0].imm.value.u;
  if (facts.mnemonic == ZYDIS_MNEMONIC_RET && !is_direct) {
    instruction.emit({.code = Code::pop, .target = destination});
    return Exit::function_return;
  }
  if (facts.mnemonic == ZYDIS_MNEMONIC_JMP || facts.mnemonic == ZYDIS_MNEMONIC_CALL) {
    if (!is_direct) {
      instruction.emit({.code = Code::move,
                        .target = destination,
                        .right = instruction.read_register(instruction[0])});
    }
    if (facts.mnemonic == ZYDIS_MNEMONIC_JMP) return is_direct ? Exit::jump : Exit::indirect_jump;
    instruction.emit({.code = Code::push, .number = block.end});
    block.calls = true;
    return is_direct ? Exit::jump : Exit::indirect_call;
  }
  // Both lengths of jcc have the condition in the low half of the opcode.
  const unsigned family = facts.opcode >> 4U;
  block.condition = facts.opcode & 15U;
  const bool is_jcc = facts.meta.category == ZYDIS_CATEGORY_COND_BR && (family == 7 || family == 8);
  return is_jcc ? Exit::branch : Exit::stop;
}

void use_memory(Instruction& instruction, const Instruction::Operand& operand) {
  const bool writes = (operand.actions & ZYDIS_OPERAND_ACTION_MASK_WRITE) != 0;
  if (operand.mem.type == ZYDIS_MEMOP_TYPE_MEM) {
    const auto size = static_cast<std::uint8_t>(std::clamp(operand.size / 8, 1, UINT8_MAX));
    instruction.emit_at(operand, {.code = writes ? Code::spoil : Code::touch, .size = size});
  } else if (operand.mem.type == ZYDIS_MEMOP_TYPE_VSIB) {
    // The lowest bit of the opcode tells quadword indexes from doubleword ones.
    const std::uint8_t lane = (instruction.facts().opcode & 1U) != 0 ? 8 : 4;
    const auto size = static_cast<std::uint8_t>(instruction.facts().avx.vector_length / 8 * lane /
                                                std::max<unsigned>(lane, operand.size / 8));
    instruction.emit_at(operand, {.code = Code::gather, .size = size, .target = lane});
  }
}

/// Whether it may write somewhere other than its operand says: all along a string, or by a stack
/// pointer that has moved.
bool stores_elsewhere(const Instruction& instruction) {
  const ZydisInstructionCategory category = instruction.facts().meta.category;
  return category == ZYDIS_CATEGORY_PUSH || category == ZYDIS_CATEGORY_POP ||
         (category == ZYDIS_CATEGORY_STRINGOP && Instruction::is_memory(instruction.all()[0]) &&
          (instruction.all()[0].actions & ZYDIS_OPERAND_ACTION_MASK_WRITE) != 0);
}

void forget_results(Instruction& instruction) {
  const ZydisDecodedInstruction& facts = instruction.facts();
  for (const Instruction::Operand& operand : instruction.all()) {
    if (Instruction::is_memory(operand)) use_memory(instruction, operand);
  }
  for (const Instruction::Operand& operand : instruction.all()) {
    if (operand.type != ZYDIS_OPERAND_TYPE_REGISTER ||
        (operand.actions & ZYDIS_OPERAND_ACTION_MASK_WRITE) == 0) {
      continue;
    }
    const bool is_vector = Instruction::is_vector(operand);
    if (is_vector || Instruction::is_integer(operand) ||
        ZydisRegisterGetClass(operand.reg.value) == ZYDIS_REGCLASS_GPR8) {
      instruction.emit({.code = is_vector ? Code::forget_vector : Code::forget,
                        .target = Instruction::index_of(operand.reg.value)});
    }
  }
  // These change registers that Zydis does not list.
  for (const Instruction::Operand& operand : instruction.all()) {
    if (facts.meta.category == ZYDIS_CATEGORY_STRINGOP && Instruction::is_memory(operand)) {
      instruction.emit({.code = Code::forget, .target = Instruction::index_of(operand.mem.base)});
    }
  }
  if (facts.meta.category == ZYDIS_CATEGORY_XSAVE || facts.mnemonic == ZYDIS_MNEMONIC_FXRSTOR ||
      facts.mnemonic == ZYDIS_MNEMONIC_FXRSTOR64) {
    for (std::uint8_t vector = 0; vector < kZeroVector; ++vector) {
      instruction.emit({.code = Code::forget_vector, .target = vector});
    }
  }
  if (const ZydisAccessedFlags* flags = facts.cpu_flags) {
    // Of the flags that these two clear, Zydis lists none.
    const bool changes_all =
        facts.mnemonic == ZYDIS_MNEMONIC_VTESTPS || facts.mnemonic == ZYDIS_MNEMONIC_VTESTPD;
    const Flags changed = Flags::of_rflags(
        changes_all ? kAllBits : flags->modified | flags->set_0 | flags->set_1 | flags->undefined);
    if (changed.bits != 0) instruction.emit({.code = Code::forget_flags, .number = changed.bits});
  }
}

Block decode(std::uint64_t address, std::span<const std::uint8_t> code) {
  code = code.first(std::min(code.size(), Block::kMostBytes));
  Block block{.start = address, .end = address};
  for (;;) {
    Instruction instruction(block);
    if (!instruction.decode(code.subspan(block.end - address))) {
      // The next block may see more bytes.
      block.target = block.end;
      block.exit = block.end == address ? Exit::stop : Exit::jump;
      return block;
    }
    block.calls_kernel = instruction.name() == ZYDIS_MNEMONIC_SYSCALL;
    if (stops(instruction)) return block;
    if (jumps(instruction)) {
      block.exit = translate_jump(instruction);
      return block;
    }
    if (translate_integer(instruction) || translate_vector(instruction)) continue;
    if (stores_elsewhere(instruction)) return block;
    forget_results(instruction);
  }
}

}  // namespace

Block translate(std::uint64_t address, std::span<const std::uint8_t> code) {
  Block block = decode(address, code);
  link(block);
  return block;
}

}  // namespace far::runahead
