#include "runahead/machine/instruction.h"

#include <bit>

namespace far::runahead {
namespace {

using Code = Op::Code;

bool is_high_byte(const ZydisDecodedOperand& operand) {
  return operand.type == ZYDIS_OPERAND_TYPE_REGISTER && operand.reg.value >= ZYDIS_REGISTER_AH &&
         operand.reg.value <= ZYDIS_REGISTER_BH;
}

bool is_in(const ZydisDecodedOperand& operand, ZydisRegister first, ZydisRegister last) {
  return operand.type == ZYDIS_OPERAND_TYPE_REGISTER && operand.reg.value >= first &&
         operand.reg.value <= last;
}

}  // namespace

bool Instruction::decode(std::span<const std::uint8_t> code) {
  ZydisDecoder decoder;
  ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
  if (!ZYAN_SUCCESS(
          ZydisDecoderDecodeFull(&decoder, code.data(), code.size(), &facts_, all_.data()))) {
    return false;
  }
  for (Operand& operand : std::span(all_).first(facts_.operand_count_visible)) {
    // Zydis 4.0 takes this for r13d, with no displacement, if the address has 32 bits.
    if (is_memory(operand) && facts_.raw.modrm.mod == 0 && facts_.raw.sib.base == 5) {
      operand.mem.base = ZYDIS_REGISTER_NONE;
      operand.mem.disp.value = facts_.raw.disp.value;
    }
    if (operand.encoding != ZYDIS_OPERAND_ENCODING_MASK) shown_.at(count_++) = operand;
  }
  block_.end += facts_.length;
  return true;
}

bool Instruction::is_integer(const Operand& operand) {
  return (is_in(operand, ZYDIS_REGISTER_AL, ZYDIS_REGISTER_R15) && !is_high_byte(operand)) ||
         is_in(operand, ZYDIS_REGISTER_K0, ZYDIS_REGISTER_K7);
}

bool Instruction::is_vector(const Operand& operand) {
  return is_in(operand, ZYDIS_REGISTER_XMM0, ZYDIS_REGISTER_ZMM31);
}

std::uint8_t Instruction::index_of(ZydisRegister name) {
  if (name == ZYDIS_REGISTER_NONE) return always_zero;
  if (ZydisRegisterGetClass(name) == ZYDIS_REGCLASS_MASK) return k0 + ZydisRegisterGetId(name);
  return ZydisRegisterGetId(ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, name));
}

bool Instruction::has_same(std::size_t one, std::size_t other) const {
  return shown_[one].type == ZYDIS_OPERAND_TYPE_REGISTER &&
         shown_[other].type == ZYDIS_OPERAND_TYPE_REGISTER &&
         shown_[one].reg.value == shown_[other].reg.value;
}

Op& Instruction::emit(Op op) {
  op.offset = offset_;
  return block_.ops.emplace_back(op);
}

Op& Instruction::emit_at(const Operand& operand, Op op) {
  const auto& place = operand.mem;
  const bool is_relative = place.base == ZYDIS_REGISTER_RIP || place.base == ZYDIS_REGISTER_EIP;
  Op sum{.code = Code::address,
         .left = is_relative ? std::uint8_t{always_zero} : index_of(place.base),
         .right = index_of(place.index),
         .detail = static_cast<std::uint8_t>(place.scale == 0 ? 0 : std::countr_zero(place.scale)),
         .number = place.disp.value + (is_relative ? block_.end : 0)};
  const bool has_segment = op.code != Code::address && (place.segment == ZYDIS_REGISTER_FS ||
                                                        place.segment == ZYDIS_REGISTER_GS);
  if (op.code != Code::gather && (has_segment || facts_.address_width != 64)) {
    sum.size = facts_.address_width / 8;
    sum.target = temporary();
    emit(sum);
    if (has_segment && place.segment == ZYDIS_REGISTER_GS) {
      emit({.code = Code::forget, .target = sum.target});
    }
    sum = {.left = sum.target, .right = has_segment ? thread_pointer : always_zero};
  }
  op.left = sum.left;
  op.right = sum.right;
  op.detail = sum.detail;
  op.number = sum.number;
  return emit(op);
}

Instruction::Source Instruction::read(const Operand& operand) {
  if (operand.type == ZYDIS_OPERAND_TYPE_IMMEDIATE) return {always_zero, operand.imm.value.u};
  if (is_integer(operand)) return {index_of(operand.reg.value)};
  const std::uint8_t copy = temporary();
  if (is_memory(operand)) {
    emit_at(operand, {.code = Code::load, .size = size_of(operand), .target = copy});
  } else if (is_high_byte(operand)) {
    emit({.code = Code::shift_right,
          .target = copy,
          .left = index_of(operand.reg.value),
          .number = 8});
  } else {
    emit({.code = Code::forget, .target = copy});
  }
  return {copy};
}

std::uint8_t Instruction::read_register(const Operand& operand) {
  const Source source = read(operand);
  if (source.number == 0) return source.name;
  return emit({.code = Code::move, .target = temporary(), .number = source.number}).target;
}

void Instruction::write(const Operand& operand, std::uint8_t source) {
  if (is_memory(operand)) {
    emit_at(operand, {.code = Code::store, .size = size_of(operand), .target = source});
  } else if (is_integer(operand)) {
    emit({.code = Code::move,
          .size = size_of(operand),
          .target = index_of(operand.reg.value),
          .right = source});
  } else if (is_high_byte(operand)) {
    // It is the low byte for a moment.
    const std::uint8_t whole = index_of(operand.reg.value);
    const std::uint8_t copy =
        emit({.code = Code::move, .target = temporary(), .right = source}).target;
    emit({.code = Code::rotate_right, .target = whole, .left = whole, .number = 8});
    emit({.code = Code::move, .size = 1, .target = whole, .right = copy});
    emit({.code = Code::rotate_left, .target = whole, .left = whole, .number = 8});
  }
}

void Instruction::emit_to(const Operand& operand, Op op) {
  op.target = is_integer(operand) ? index_of(operand.reg.value) : temporary();
  emit(op);
  if (!is_integer(operand)) write(operand, op.target);
}

}  // namespace far::runahead
