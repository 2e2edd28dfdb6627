// Vector moves, arithmetic and comparisons, and the choice of an instruction's rule.

#include <algorithm>

#include "runahead/machine/translate_rules.h"

namespace far::runahead {
namespace vector_rules {
namespace {

using LaneOp = Op::LaneOp;

Rule lanes(LaneOp kind, std::uint8_t lane, unsigned fixed_immediate = 0) {
  return [=](Instruction& in) {
    const std::size_t last = named_count(in) - 1;
    Op op = on_sources(in, Code::lanes);
    // These give the same whatever the register holds, and programs rely on it.
    if (in.has_same(last - 1, last) &&
        (kind == LaneOp::bit_xor || kind == LaneOp::subtract || kind == LaneOp::compare_signed)) {
      op.left = op.right = kZeroVector;
    }
    op.detail = lane;
    op.number = static_cast<unsigned>(kind) | (fixed_immediate | immediate_of(in)) << 8U;
    emit_result(in, op);
  };
}

Rule shift(LaneOp kind, std::uint8_t lane) {
  return [=](Instruction& in) {
    emit_result(in, {.code = Code::lanes,
                     .size = length_of(in[0]),
                     .left = read_vector(in, in[named_count(in) - 1]),
                     .right = kZeroVector,
                     .detail = lane,
                     .number = static_cast<unsigned>(kind) | immediate_of(in) << 8U});
  };
}

Rule sign_bits(std::uint8_t lane) {
  return [=](Instruction& in) {
    in.emit({.code = Code::sign_bits,
             .size = length_of(in[1]),
             .target = Instruction::index_of(in[0].reg.value),
             .right = read_vector(in, in[1]),
             .detail = lane});
  };
}

/// From so many bytes, or from all for zero.
Rule set_flags(Code code, std::uint8_t bytes = 0) {
  return [=](Instruction& in) {
    in.emit(on_sources(in, code)).size = bytes != 0 ? bytes : length_of(in[0]);
  };
}

Rules make_rules() {
  Rules rules;
  add_shuffles(rules);
  rules.add({"movaps", "movapd", "movups", "movupd", "movdqa", "movdqu", "movdqa32", "movdqa64",
             "movdqu8", "movdqu16", "movdqu32", "movdqu64", "lddqu", "movntdq", "movntps"},
            move());
  rules.add({"movd"}, move(4));
  rules.add({"movq"}, move(8));
  rules.add({"zeroupper"}, [](Instruction& in) { in.emit({.code = Code::clear_upper_halves}); });
  rules.add({"zeroall"}, [](Instruction& in) {
    for (std::uint8_t name = 0; name < 16; ++name) {
      in.emit({.code = Code::move_vector, .target = name, .right = kZeroVector});
    }
  });
  rules.add({"pand", "pandd", "pandq", "andps", "andpd"}, lanes(LaneOp::bit_and, 1));
  rules.add({"pandn", "pandnd", "pandnq", "andnps", "andnpd"}, lanes(LaneOp::bit_and_not, 1));
  rules.add({"por", "pord", "porq", "orps", "orpd"}, lanes(LaneOp::bit_or, 1));
  rules.add({"pxor", "pxord", "pxorq", "xorps", "xorpd"}, lanes(LaneOp::bit_xor, 1));
  rules.add({"pternlogd", "pternlogq"}, lanes(LaneOp::truth_table, 4));
  rules.add({"pmuludq"}, lanes(LaneOp::multiply_halves, 8));
  rules.add({"pshufb"}, lanes(LaneOp::pick_bytes, 1));
  rules.add({"pmovmskb"}, sign_bits(1));
  rules.add({"movmskps"}, sign_bits(4));
  rules.add({"movmskpd"}, sign_bits(8));
  rules.add({"ptest"}, set_flags(Code::test_vectors));
  rules.add({"comiss", "ucomiss"}, set_flags(Code::compare_floats, 4));
  rules.add({"comisd", "ucomisd"}, set_flags(Code::compare_floats, 8));

  constexpr unsigned kGreater = 6;
  const std::string letters = "bwdq";
  for (std::size_t order = 0; order < letters.size(); ++order) {
    const char letter = letters[order];
    const auto lane = static_cast<std::uint8_t>(1U << order);
    const auto named = [&](const std::string& stem) { return stem + letter; };
    rules.add({named("padd")}, lanes(LaneOp::add, lane));
    rules.add({named("psub")}, lanes(LaneOp::subtract, lane));
    rules.add({named("pmull")}, lanes(LaneOp::multiply, lane));
    rules.add({named("pminu")}, lanes(LaneOp::least, lane));
    rules.add({named("pmaxu")}, lanes(LaneOp::greatest, lane));
    rules.add({named("pcmpeq"), named("pcmp")}, lanes(LaneOp::compare_signed, lane));
    rules.add({named("pcmpgt")}, lanes(LaneOp::compare_signed, lane, kGreater));
    rules.add({named("pcmpu")}, lanes(LaneOp::compare, lane));
    rules.add({named("ptestm")}, lanes(LaneOp::overlap, lane));
    rules.add({named("ptestnm")}, lanes(LaneOp::overlap, lane, 1));
    rules.add({named("psll")}, shift(LaneOp::shift_left, lane));
    rules.add({named("psrl")}, shift(LaneOp::shift_right, lane));
  }
  return rules;
}

/// Forms that no rule covers: MMX, strings, a broadcast operand, a mask on anything but a plain
/// move, a minimum or a comparison, and a shift by a vector.
bool is_uncovered(const Instruction& in, std::string_view name) {
  const ZydisDecodedInstruction& facts = in.facts();
  const bool has_vector = std::ranges::any_of(in.all(), Instruction::is_vector);
  const bool is_shift = name.starts_with("psll") || name.starts_with("psrl");
  return (!has_vector && !name.starts_with("zero")) ||
         (facts.avx.broadcast.mode != ZYDIS_BROADCAST_MODE_INVALID &&
          facts.avx.broadcast.is_static == 0) ||
         (is_masked(in) && !name.starts_with("movdq") && !name.starts_with("pminu") &&
          !Instruction::is_integer(in[0])) ||
         (is_shift && named_count(in) == in.count());
}

}  // namespace
}  // namespace vector_rules

bool translate_vector(Instruction& in) {
  using namespace vector_rules;
  static const auto rules = make_rules();
  std::string_view name = ZydisMnemonicGetString(in.name());
  if (name.starts_with('v')) name.remove_prefix(1);
  const auto rule = rules.by_name.find(name);
  if (rule == rules.by_name.end() || is_uncovered(in, name)) return false;
  rule->second(in);
  return true;
}

}  // namespace far::runahead
