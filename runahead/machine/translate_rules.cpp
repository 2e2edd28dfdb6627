#include "runahead/machine/translate_rules.h"

#include <algorithm>

namespace far::runahead::vector_rules {

bool is_masked(const Instruction& in) { return in.facts().avx.mask.reg > ZYDIS_REGISTER_K0; }

std::uint8_t length_of(const Operand& operand) {
  return Instruction::is_vector(operand)
             ? ZydisRegisterGetWidth(ZYDIS_MACHINE_MODE_LONG_64, operand.reg.value) / 8
             : Instruction::size_of(operand);
}

std::size_t named_count(const Instruction& in) {
  return in.count() - (in[in.count() - 1].type == ZYDIS_OPERAND_TYPE_IMMEDIATE ? 1 : 0);
}

unsigned immediate_of(const Instruction& in) {
  return named_count(in) < in.count() ? in[in.count() - 1].imm.value.u & UINT8_MAX : 0;
}

std::uint8_t read_vector(Instruction& in, const Operand& operand) {
  if (Instruction::is_vector(operand)) return Instruction::index_of(operand.reg.value);
  Op op{.code = Code::load_vector, .size = length_of(operand), .target = in.temporary_vector()};
  if (Instruction::is_memory(operand)) return in.emit_at(operand, op).target;
  op.code = Code::to_vector;
  op.left = in.read_register(operand);
  return in.emit(op).target;
}

void emit_result(Instruction& in, Op op) {
  const Operand& target = in[0];
  const bool is_vector = Instruction::is_vector(target);
  const bool to_mask = Instruction::is_integer(target) && op.code == Code::lanes;
  const std::uint8_t mask = Instruction::index_of(in.facts().avx.mask.reg);
  if (is_masked(in) && !to_mask) {
    op.target = in.temporary_vector();
    in.emit(op);
    const bool clears = in.facts().avx.mask.mode == ZYDIS_MASK_MODE_ZEROING;
    op = {.code = Code::blend,
          .size = op.size,
          .left = op.target,
          .right = clears ? kZeroVector : read_vector(in, target),
          .detail = static_cast<std::uint8_t>(target.element_size / 8),
          .number = mask};
  }
  op.target = is_vector ? Instruction::index_of(target.reg.value) : in.temporary_vector();
  op.keeps_upper = in.facts().encoding == ZYDIS_INSTRUCTION_ENCODING_LEGACY;
  in.emit(op);
  if (Instruction::is_memory(target)) {
    in.emit_at(target,
               {.code = Code::store_vector, .size = length_of(target), .target = op.target});
  } else if (!is_vector) {
    const std::uint8_t name = Instruction::index_of(target.reg.value);
    const std::uint8_t bits = to_mask && is_masked(in) ? in.temporary() : name;
    in.emit({.code = to_mask ? Code::sign_bits : Code::from_vector,
             .size = op.size,
             .target = bits,
             .right = op.target,
             .detail = op.detail});
    if (bits != name) in.emit({.code = Code::bit_and, .target = name, .left = bits, .right = mask});
  }
}

Op on_sources(Instruction& in, Code code) {
  const std::size_t last = named_count(in) - 1;
  return {.code = code,
          .size = length_of(Instruction::is_vector(in[0]) ? in[0] : in[last - 1]),
          .left = read_vector(in, in[last - 1]),
          .right = read_vector(in, in[last])};
}

Rule move(std::uint8_t bytes) {
  return [=](Instruction& in) {
    const std::uint8_t size =
        bytes != 0 ? bytes : std::min(Instruction::size_of(in[0]), Instruction::size_of(in[1]));
    if (!is_masked(in) && Instruction::is_memory(in[0])) {
      in.emit_at(in[0],
                 {.code = Code::store_vector, .size = size, .target = read_vector(in, in[1])});
    } else {
      emit_result(in, {.code = Code::move_vector, .size = size, .right = read_vector(in, in[1])});
    }
  };
}

}  // namespace far::runahead::vector_rules
