#include <map>

#include "runahead/machine/instruction.h"

namespace far::runahead {
namespace {

using Code = Op::Code;
using Operand = Instruction::Operand;
using Source = Instruction::Source;

std::uint8_t width_of(const Instruction& in) { return Instruction::size_of(in[0]); }

Op step(const Instruction& in, Code code, std::uint8_t left, Source right, bool sets_flags = true) {
  return {.code = code,
          .size = width_of(in),
          .left = left,
          .right = right.name,
          .sets_flags = sets_flags,
          .number = right.number};
}

/// Emits `op`, with its result going to a new temporary.
std::uint8_t keep(Instruction& in, Op op) {
  op.target = in.temporary();
  return in.emit(op).target;
}

/// The last two operands are the sources, and the first takes the result.
template <Code Operation, bool SetsFlags = true>
void binary(Instruction& in) {
  const std::size_t last = in.count() - 1;
  // These give the same whatever the register holds, and programs rely on it.
  if ((Operation == Code::bit_xor || Operation == Code::subtract ||
       Operation == Code::subtract_with_borrow) &&
      in.has_same(last - 1, last)) {
    return in.emit_to(in[0], step(in, Operation, always_zero, {}, SetsFlags));
  }
  const std::uint8_t left = in.read_register(in[last - 1]);
  in.emit_to(in[0], step(in, Operation, left, in.read(in[last]), SetsFlags));
}

template <Code Operation>
void only_flags(Instruction& in) {
  const std::uint8_t left = in.read_register(in[0]);
  in.emit(step(in, Operation, left, in.read(in[1])));
}

template <Code Operation, bool SetsFlags = true>
void unary(Instruction& in) {
  Op op = step(in, Operation, always_zero, in.read(in[in.count() - 1]), SetsFlags);
  op.detail = Instruction::size_of(in[in.count() - 1]);
  in.emit_to(in[0], op);
}

template <Code Operation, std::int64_t Number, bool SetsFlags = true>
void with_constant(Instruction& in) {
  const Source constant{.number = static_cast<std::uint64_t>(Number)};
  in.emit_to(in[0], step(in, Operation, in.read_register(in[0]), constant, SetsFlags));
}

void move(Instruction& in) {
  if (Instruction::is_memory(in[0])) return in.write(in[0], in.read_register(in[1]));
  if (Instruction::is_memory(in[1]) && Instruction::is_integer(in[0]) && width_of(in) >= 4) {
    in.emit_at(in[1], {.code = Code::load,
                       .size = Instruction::size_of(in[1]),
                       .target = Instruction::index_of(in[0].reg.value)});
  } else {
    in.name() == ZYDIS_MNEMONIC_MOVZX ? unary<Code::zero_extend>(in) : unary<Code::move>(in);
  }
}

void exchange(Instruction& in) {
  const std::size_t first = Instruction::is_memory(in[1]) ? 1 : 0;
  const std::uint8_t one = keep(in, {.code = Code::move, .right = in.read_register(in[first])});
  const std::uint8_t other = in.read_register(in[1 - first]);
  const std::uint8_t result =
      in.name() == ZYDIS_MNEMONIC_XADD ? keep(in, step(in, Code::add, one, {other})) : other;
  in.write(in[first], result);
  if (!in.has_same(0, 1)) in.write(in[1 - first], one);
}

constexpr std::uint8_t kIfEqual = 4;

void compare_exchange(Instruction& in) {
  const std::uint8_t found = in.read_register(in[0]);
  in.emit(step(in, Code::subtract, rax, {found}));
  const std::uint8_t offered = in.read_register(in[1]);
  in.write(
      in[0],
      keep(in, {.code = Code::select_if, .left = found, .right = offered, .detail = kIfEqual}));
  const std::uint8_t failed = keep(in, {.code = Code::move, .right = rax});
  in.emit({.code = Code::move, .size = width_of(in), .target = failed, .right = found});
  in.emit(
      {.code = Code::select_if, .target = rax, .left = failed, .right = rax, .detail = kIfEqual});
}

template <Code High>
void multiply_wide(Instruction& in) {
  const bool is_mulx = in.name() == ZYDIS_MNEMONIC_MULX;
  const Source factor = in.read(in[in.count() - 1]);
  const std::uint8_t other = is_mulx ? rdx : rax;
  const std::uint8_t low = keep(in, step(in, Code::multiply, other, factor, false));
  const std::uint8_t high = keep(in, step(in, High, other, factor, !is_mulx));
  in.write(in.all()[1], low);
  in.write(in.all()[is_mulx ? 0 : 2], high);
}

void multiply_signed(Instruction& in) {
  in.count() == 1 ? multiply_wide<Code::high_signed_product>(in) : binary<Code::multiply>(in);
}

template <Code Operation>
void divide(Instruction& in) {
  in.emit(step(in, Operation, rax, in.read(in[0]))).target = rdx;
}

template <Code Operation>
void funnel(Instruction& in) {
  const std::uint8_t result = keep(in, {.code = Code::move, .right = in.read_register(in[0])});
  in.emit(step(in, Operation, in.read_register(in[1]), in.read(in[2]))).target = result;
  in.write(in[0], result);
}

void and_not(Instruction& in) {
  const std::uint8_t inverse =
      keep(in, step(in, Code::bit_xor, in.read_register(in[1]), {.number = kAllBits}, false));
  in.emit_to(in[0], step(in, Code::bit_and, inverse, in.read(in[2])));
}

/// blsr, blsmsk and blsi.
template <Code Operation>
void lowest_set_bit(Instruction& in) {
  const std::uint8_t source = in.read_register(in[1]);
  const std::uint8_t other = in.name() == ZYDIS_MNEMONIC_BLSI
                                 ? keep(in, step(in, Code::subtract, always_zero, {source}))
                                 : keep(in, step(in, Code::subtract, source, {.number = 1}));
  in.emit_to(in[0], step(in, Operation, source, {other}));
  in.emit({.code = Code::forget_flags, .number = Flags::kCarry});
}

void test_bit(Instruction& in) {
  const std::uint8_t word = in.read_register(in[0]);
  const Source place = in.read(in[1]);
  in.emit(step(in, Code::test_bit, word, place));
  if (in.name() == ZYDIS_MNEMONIC_BT) return;
  const bool clears = in.name() == ZYDIS_MNEMONIC_BTR;
  const std::uint8_t lowest = keep(in, {.code = Code::move, .number = clears ? ~1ULL : 1});
  const std::uint8_t mask = keep(in, step(in, Code::rotate_left, lowest, place, false));
  const Code code = clears                            ? Code::bit_and
                    : in.name() == ZYDIS_MNEMONIC_BTS ? Code::bit_or
                                                      : Code::bit_xor;
  in.emit_to(in[0], step(in, code, word, {mask}, false));
}

void crc32(Instruction& in) {
  Op op = step(in, Code::crc32, in.read_register(in[0]), in.read(in[1]), false);
  op.detail = Instruction::size_of(in[1]);
  in.emit_to(in[0], op);
}

/// cbw and its kin.
void widen_accumulator(Instruction& in) {
  const auto size = static_cast<std::uint8_t>(in.facts().operand_width / 8);
  in.emit({.code = Code::sign_extend,
           .size = size,
           .target = rax,
           .right = rax,
           .detail = static_cast<std::uint8_t>(size / 2)});
}

/// cwd and its kin.
void spread_sign(Instruction& in) {
  const std::uint8_t bits = in.facts().operand_width;
  in.emit({.code = Code::shift_signed,
           .size = static_cast<std::uint8_t>(bits / 8),
           .target = rdx,
           .left = rax,
           .number = bits - 1U});
}

template <Code Operation>
void string(Instruction& in) {
  const bool repeats = (in.facts().attributes & ZYDIS_ATTRIB_HAS_REP) != 0;
  in.emit({.code = Operation,
           .size = Instruction::size_of(in.all()[0]),
           .left = repeats ? rcx : always_zero});
}

void push(Instruction& in) {
  const Source source = in.read(in[0]);
  in.emit({.code = Code::push, .right = source.name, .number = source.number});
}

void pop(Instruction& in) { in.emit_to(in[0], {.code = Code::pop}); }

void leave(Instruction& in) {
  in.emit({.code = Code::move, .target = rsp, .right = rbp});
  in.emit({.code = Code::pop, .target = rbp});
}

void load_address(Instruction& in) {
  in.emit_at(in[1], {.code = Code::address,
                     .size = width_of(in),
                     .target = Instruction::index_of(in[0].reg.value)});
}

template <std::uint8_t Size>
void move_mask(Instruction& in) {
  const std::uint8_t bits =
      keep(in, {.code = Code::zero_extend, .right = in.read_register(in[1]), .detail = Size});
  if (Instruction::is_memory(in[0])) return in.write(in[0], bits);
  in.emit_to(in[0], {.code = Code::move, .right = bits});
}

template <std::uint8_t Size>
void test_masks(Instruction& in) {
  in.emit(step(in, Code::test_masks, in.read_register(in[0]), in.read(in[1]))).size = Size;
}

/// Joins the low halves of two masks of `Size` bytes.
template <std::uint8_t Size>
void join_masks(Instruction& in) {
  const auto half = [&](const Operand& mask) {
    return keep(in,
                {.code = Code::zero_extend, .right = in.read_register(mask), .detail = Size / 2});
  };
  const std::uint8_t high =
      keep(in, {.code = Code::shift_left, .left = half(in[1]), .number = Size * 4});
  in.emit_to(in[0], {.code = Code::bit_or, .left = high, .right = half(in[2])});
}

/// A fault aborts a transaction, so a waiting thread is in none, and xbegin ends a run.
void test_transaction(Instruction& in) { in.emit({.code = Code::subtract}); }

void nothing(Instruction&) {}

#define FAR_X86(name) ZYDIS_MNEMONIC_##name
// clang-format off
const std::map<ZydisMnemonic, void (*)(Instruction&)> kRules{
    {FAR_X86(MOV), move}, {FAR_X86(MOVZX), move}, {FAR_X86(MOVNTI), move}, {FAR_X86(LEA), load_address},
    {FAR_X86(MOVSX), unary<Code::sign_extend>}, {FAR_X86(MOVSXD), unary<Code::sign_extend>},
    {FAR_X86(CBW), widen_accumulator}, {FAR_X86(CWDE), widen_accumulator}, {FAR_X86(CDQE), widen_accumulator},
    {FAR_X86(CWD), spread_sign}, {FAR_X86(CDQ), spread_sign}, {FAR_X86(CQO), spread_sign},
    {FAR_X86(PUSH), push}, {FAR_X86(POP), pop}, {FAR_X86(LEAVE), leave},
    {FAR_X86(XCHG), exchange}, {FAR_X86(XADD), exchange}, {FAR_X86(CMPXCHG), compare_exchange},
    {FAR_X86(NOP), nothing}, {FAR_X86(ENDBR64), nothing}, {FAR_X86(XTEST), test_transaction},

    {FAR_X86(ADD), binary<Code::add>}, {FAR_X86(ADC), binary<Code::add_with_carry>},
    {FAR_X86(SUB), binary<Code::subtract>}, {FAR_X86(SBB), binary<Code::subtract_with_borrow>},
    {FAR_X86(INC), with_constant<Code::count, 1>}, {FAR_X86(DEC), with_constant<Code::count, -1>},
    {FAR_X86(NEG), unary<Code::subtract>}, {FAR_X86(CMP), only_flags<Code::subtract>},
    {FAR_X86(IMUL), multiply_signed},
    {FAR_X86(MUL), multiply_wide<Code::high_product>}, {FAR_X86(MULX), multiply_wide<Code::high_product>},
    {FAR_X86(DIV), divide<Code::divide>}, {FAR_X86(IDIV), divide<Code::divide_signed>},

    {FAR_X86(AND), binary<Code::bit_and>}, {FAR_X86(OR), binary<Code::bit_or>}, {FAR_X86(XOR), binary<Code::bit_xor>},
    {FAR_X86(NOT), with_constant<Code::bit_xor, -1, false>}, {FAR_X86(ANDN), and_not},
    {FAR_X86(TEST), only_flags<Code::bit_and>},
    {FAR_X86(SHL), binary<Code::shift_left>}, {FAR_X86(SHLX), binary<Code::shift_left, false>},
    {FAR_X86(SHR), binary<Code::shift_right>}, {FAR_X86(SHRX), binary<Code::shift_right, false>},
    {FAR_X86(SAR), binary<Code::shift_signed>}, {FAR_X86(SARX), binary<Code::shift_signed, false>},
    {FAR_X86(ROL), binary<Code::rotate_left>}, {FAR_X86(ROR), binary<Code::rotate_right>},
    {FAR_X86(RORX), binary<Code::rotate_right, false>},
    {FAR_X86(SHLD), funnel<Code::funnel_left>}, {FAR_X86(SHRD), funnel<Code::funnel_right>},
    {FAR_X86(BSWAP), unary<Code::swap_bytes, false>}, {FAR_X86(MOVBE), unary<Code::swap_bytes, false>},
    {FAR_X86(CRC32), crc32}, {FAR_X86(POPCNT), unary<Code::count_ones>},
    {FAR_X86(LZCNT), unary<Code::leading_zeros>}, {FAR_X86(TZCNT), unary<Code::trailing_zeros>},
    {FAR_X86(BSR), unary<Code::highest_bit>}, {FAR_X86(BSF), unary<Code::lowest_bit>},
    {FAR_X86(BZHI), binary<Code::keep_low_bits>}, {FAR_X86(BLSR), lowest_set_bit<Code::bit_and>},
    {FAR_X86(BLSI), lowest_set_bit<Code::bit_and>}, {FAR_X86(BLSMSK), lowest_set_bit<Code::bit_xor>},
    {FAR_X86(BT), test_bit}, {FAR_X86(BTS), test_bit}, {FAR_X86(BTR), test_bit}, {FAR_X86(BTC), test_bit},

    {FAR_X86(MOVSB), string<Code::copy_string>}, {FAR_X86(MOVSW), string<Code::copy_string>},
    {FAR_X86(MOVSD), string<Code::copy_string>}, {FAR_X86(MOVSQ), string<Code::copy_string>},
    {FAR_X86(STOSB), string<Code::fill_string>}, {FAR_X86(STOSW), string<Code::fill_string>},
    {FAR_X86(STOSD), string<Code::fill_string>}, {FAR_X86(STOSQ), string<Code::fill_string>},

    {FAR_X86(KMOVB), move_mask<1>}, {FAR_X86(KMOVW), move_mask<2>}, {FAR_X86(KMOVD), move_mask<4>},
    {FAR_X86(KMOVQ), move_mask<8>}, {FAR_X86(KORTESTB), test_masks<1>}, {FAR_X86(KORTESTW), test_masks<2>},
    {FAR_X86(KORTESTD), test_masks<4>}, {FAR_X86(KORTESTQ), test_masks<8>},
    {FAR_X86(KUNPCKBW), join_masks<2>}, {FAR_X86(KUNPCKWD), join_masks<4>}, {FAR_X86(KUNPCKDQ), join_masks<8>},
};
// clang-format on
#undef FAR_X86

/// Forms that compilers seldom emit, and that would each need a rule of their own.
bool is_odd(const Instruction& in, void (*rule)(Instruction&)) {
  const ZydisDecodedInstruction& facts = in.facts();
  if (rule == push || rule == pop || rule == leave) return facts.operand_width != 64;
  if (rule == test_bit) return Instruction::is_memory(in[0]) && Instruction::is_integer(in[1]);
  if (rule == compare_exchange) return !Instruction::is_memory(in[0]);
  if (facts.mnemonic == ZYDIS_MNEMONIC_BSWAP) return facts.operand_width == 16;
  if (facts.meta.category == ZYDIS_CATEGORY_STRINGOP) {
    return facts.address_width != 64 ||
           (facts.attributes & (ZYDIS_ATTRIB_HAS_SEGMENT | ZYDIS_ATTRIB_HAS_REPNE)) != 0;
  }
  // SSE has an instruction of the same name.
  if (facts.mnemonic == ZYDIS_MNEMONIC_MOVSD) return true;
  // Of one byte, these use ah.
  return in.count() == 1 && facts.operand_width == 8 && facts.opcode == 0xf6 &&
         facts.raw.modrm.reg >= 4;
}

}  // namespace

bool translate_integer(Instruction& in) {
  const ZydisDecodedInstruction& facts = in.facts();
  const std::uint8_t condition = facts.opcode & 15U;
  if (facts.meta.category == ZYDIS_CATEGORY_SETCC) {
    in.emit_to(in[0], {.code = Code::set_if, .size = 1, .detail = condition});
    return true;
  }
  if (facts.meta.category == ZYDIS_CATEGORY_CMOV) {
    Op op = step(in, Code::select_if, in.read_register(in[0]), in.read(in[1]));
    op.detail = condition;
    in.emit_to(in[0], op);
    return true;
  }
  const auto rule = kRules.find(facts.mnemonic);
  if (rule == kRules.end() || is_odd(in, rule->second)) return false;
  rule->second(in);
  return true;
}

}  // namespace far::runahead
