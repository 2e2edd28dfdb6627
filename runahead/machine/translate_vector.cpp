#include <algorithm>
#include <functional>
#include <map>
#include <string>

#include "runahead/machine/instruction.h"

namespace far::runahead {
namespace {

using Code = Op::Code;
using LaneOp = Op::LaneOp;
using Operand = Instruction::Operand;
using Rule = std::function<void(Instruction&)>;

constexpr unsigned kSseBytes = 16;
constexpr unsigned kRight = Shuffle::kRight;

bool is_masked(const Instruction& in) { return in.facts().avx.mask.reg > ZYDIS_REGISTER_K0; }

/// The whole register, where Zydis gives only the part that is used.
std::uint8_t length_of(const Operand& operand) {
  return Instruction::is_vector(operand)
             ? ZydisRegisterGetWidth(ZYDIS_MACHINE_MODE_LONG_64, operand.reg.value) / 8
             : Instruction::size_of(operand);
}

/// How many operands there are, besides an immediate.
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

/// Emits `op`, with its result going to the first operand, through any mask. A comparison's goes to
/// a mask register as one bit for each lane.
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

/// With the last two operands as its sources. SSE's first is also the target, and AVX has a third.
Op on_sources(Instruction& in, Code code) {
  const std::size_t last = named_count(in) - 1;
  return {.code = code,
          .size = length_of(Instruction::is_vector(in[0]) ? in[0] : in[last - 1]),
          .left = read_vector(in, in[last - 1]),
          .right = read_vector(in, in[last])};
}

/// Of so many bytes, or of all for zero.
Rule move(std::uint8_t bytes = 0) {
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

/// Gives the place in a Shuffle for a byte of the result and the immediate.
using Places = std::function<unsigned(unsigned, unsigned)>;

void emit_shuffle(Instruction& in, Op op, const Places& places) {
  op.number = in.block().shuffles.size();
  Shuffle& shuffle = in.block().shuffles.emplace_back();
  for (unsigned byte = 0; byte < op.size; ++byte) shuffle[byte] = places(byte, immediate_of(in));
  emit_result(in, op);
}

Rule shuffle_two(const Places& places) {
  return [=](Instruction& in) { emit_shuffle(in, on_sources(in, Code::shuffle), places); };
}

/// The one source is `left`. The result has so many bytes, or for zero as many as the target.
Rule shuffle_one(const Places& places, std::uint8_t size = 0) {
  return [=](Instruction& in) {
    emit_shuffle(in,
                 {.code = Code::shuffle,
                  .size = size != 0 ? size : length_of(in[0]),
                  .left = read_vector(in, in[named_count(in) - 1]),
                  .right = kZeroVector},
                 places);
  };
}

/// Most shuffles do the same in each 16 bytes. `places` is for the first.
Places in_each_part(const Places& places) {
  return [=](unsigned byte, unsigned immediate) {
    const unsigned place = places(byte % kSseBytes, immediate);
    return place >= Shuffle::kZero ? Shuffle::kZero : place + byte / kSseBytes * kSseBytes;
  };
}

Rule interleave(unsigned lane, unsigned from) {
  return shuffle_two(in_each_part([=](unsigned byte, unsigned) {
    return byte / lane % 2 * kRight + from + byte / lane / 2 * lane + byte % lane;
  }));
}

/// Two bits of the immediate choose each of four lanes from `from` on.
Places pick_four(unsigned lane, unsigned from) {
  return in_each_part([=](unsigned byte, unsigned immediate) {
    const unsigned number = (byte - from) / lane;
    return number >= 4 ? byte : from + (immediate >> number * 2 & 3) * lane + byte % lane;
  });
}

/// Puts the start of `right` into the lane of `left` that the immediate names, or into `fixed`.
Rule insert(unsigned lane, unsigned fixed = 0) {
  return [=](Instruction& in) {
    const unsigned chosen = (immediate_of(in) | fixed) % (length_of(in[0]) / lane);
    shuffle_two([=](unsigned byte, unsigned) {
      return byte / lane == chosen ? kRight + byte % lane : byte;
    })(in);
  };
}

Rule extract(std::uint8_t lane, unsigned fixed = 0) {
  return [=](Instruction& in) {
    const unsigned chosen = (immediate_of(in) | fixed) % (length_of(in[1]) / lane);
    shuffle_one([=](unsigned byte, unsigned) { return chosen * lane + byte; }, lane)(in);
  };
}

/// movlps and movhps, which load or store one half.
Rule move_half(unsigned half) {
  return [=](Instruction& in) {
    (Instruction::is_memory(in[0]) ? extract(8, half) : insert(8, half))(in);
  };
}

/// movss and movsd, which keep the rest of the register unless they load.
Rule move_scalar(std::uint8_t size) {
  return [=](Instruction& in) {
    (Instruction::is_vector(in[0]) && Instruction::is_vector(in[1]) ? insert(size)
                                                                    : move(size))(in);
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

/// By mnemonic, less the "v" of AVX.
std::map<std::string, Rule, std::less<>> make_rules() {
  std::map<std::string, Rule, std::less<>> rules;
  const auto add = [&](std::initializer_list<std::string> names, const Rule& rule) {
    for (const std::string& name : names) rules[name] = rule;
  };
  add({"movaps", "movapd", "movups", "movupd", "movdqa", "movdqu", "movdqa32", "movdqa64",
       "movdqu8", "movdqu16", "movdqu32", "movdqu64", "lddqu", "movntdq", "movntps"},
      move());
  add({"movd"}, move(4));
  add({"movq"}, move(8));
  add({"movss"}, move_scalar(4));
  add({"movsd"}, move_scalar(8));
  add({"movlps", "movlpd"}, move_half(0));
  add({"movhps", "movhpd", "movlhps"}, move_half(1));
  add({"movhlps"},
      shuffle_two([](unsigned byte, unsigned) { return byte < 8 ? kRight + 8 + byte : byte; }));
  add({"movddup"}, shuffle_one(in_each_part([](unsigned byte, unsigned) { return byte % 8; })));
  add({"zeroupper"}, [](Instruction& in) { in.emit({.code = Code::clear_upper_halves}); });
  add({"zeroall"}, [](Instruction& in) {
    for (std::uint8_t name = 0; name < 16; ++name) {
      in.emit({.code = Code::move_vector, .target = name, .right = kZeroVector});
    }
  });
  add({"broadcastss"}, shuffle_one([](unsigned byte, unsigned) { return byte % 4; }));
  add({"pand", "pandd", "pandq", "andps", "andpd"}, lanes(LaneOp::bit_and, 1));
  add({"pandn", "pandnd", "pandnq", "andnps", "andnpd"}, lanes(LaneOp::bit_and_not, 1));
  add({"por", "pord", "porq", "orps", "orpd"}, lanes(LaneOp::bit_or, 1));
  add({"pxor", "pxord", "pxorq", "xorps", "xorpd"}, lanes(LaneOp::bit_xor, 1));
  add({"pternlogd", "pternlogq"}, lanes(LaneOp::truth_table, 4));
  add({"pmuludq"}, lanes(LaneOp::multiply_halves, 8));
  add({"pshufb"}, lanes(LaneOp::pick_bytes, 1));
  add({"pmovmskb"}, sign_bits(1));
  add({"movmskps"}, sign_bits(4));
  add({"movmskpd"}, sign_bits(8));
  add({"ptest"}, set_flags(Code::test_vectors));
  add({"comiss", "ucomiss"}, set_flags(Code::compare_floats, 4));
  add({"comisd", "ucomisd"}, set_flags(Code::compare_floats, 8));
  add({"pshufd"}, shuffle_one(pick_four(4, 0)));
  add({"pshuflw"}, shuffle_one(pick_four(2, 0)));
  add({"pshufhw"}, shuffle_one(pick_four(2, 8)));
  add({"shufps"}, shuffle_two([](unsigned byte, unsigned immediate) {
        return byte / 8 % 2 * kRight + pick_four(4, 0)(byte, immediate);
      }));
  add({"shufpd"}, shuffle_two([](unsigned byte, unsigned immediate) {
        return byte / 8 % 2 * kRight + byte / 16 * 16 + (immediate >> byte / 8 & 1) * 8 + byte % 8;
      }));
  add({"psrldq"}, shuffle_one(in_each_part([](unsigned byte, unsigned by) {
        return byte + by < kSseBytes ? byte + by : Shuffle::kZero;
      })));
  add({"pslldq"}, shuffle_one(in_each_part([](unsigned byte, unsigned by) {
        return byte >= by ? byte - by : Shuffle::kZero;
      })));
  add({"palignr"}, shuffle_two(in_each_part([](unsigned byte, unsigned by) {
        const unsigned place = byte + by;
        return place < kSseBytes       ? kRight + place
               : place < 2 * kSseBytes ? place - kSseBytes
                                       : Shuffle::kZero;
      })));
  add({"inserti128", "insertf128"}, insert(kSseBytes));
  add({"extracti128", "extractf128"}, extract(kSseBytes));

  constexpr unsigned kGreater = 6;
  const std::string letters = "bwdq";
  for (std::size_t order = 0; order < letters.size(); ++order) {
    const char letter = letters[order];
    const auto lane = static_cast<std::uint8_t>(1U << order);
    const auto named = [&](const std::string& stem) { return stem + letter; };
    add({named("padd")}, lanes(LaneOp::add, lane));
    add({named("psub")}, lanes(LaneOp::subtract, lane));
    add({named("pmull")}, lanes(LaneOp::multiply, lane));
    add({named("pminu")}, lanes(LaneOp::least, lane));
    add({named("pmaxu")}, lanes(LaneOp::greatest, lane));
    add({named("pcmpeq"), named("pcmp")}, lanes(LaneOp::compare_signed, lane));
    add({named("pcmpgt")}, lanes(LaneOp::compare_signed, lane, kGreater));
    add({named("pcmpu")}, lanes(LaneOp::compare, lane));
    add({named("ptestm")}, lanes(LaneOp::overlap, lane));
    add({named("ptestnm")}, lanes(LaneOp::overlap, lane, 1));
    add({named("psll")}, shift(LaneOp::shift_left, lane));
    add({named("psrl")}, shift(LaneOp::shift_right, lane));
    add({named("pinsr")}, insert(lane));
    add({named("pextr")}, extract(lane));
    add({named("pbroadcast")}, shuffle_one([=](unsigned byte, unsigned) { return byte % lane; }));
    const std::string doubled = letter == 'q' ? "dq" : letters.substr(order + 1, 1);
    add({named("punpckl") + doubled}, interleave(lane, 0));
    add({named("punpckh") + doubled}, interleave(lane, 8));
    for (std::size_t wider = order + 1; wider < letters.size(); ++wider) {
      add({named("pmovzx") + letters[wider]}, shuffle_one([=](unsigned byte, unsigned) {
            const unsigned part = byte % (1U << wider);
            return part < lane ? (byte >> wider) * lane + part : Shuffle::kZero;
          }));
    }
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

bool translate_vector(Instruction& in) {
  static const auto rules = make_rules();
  std::string_view name = ZydisMnemonicGetString(in.name());
  if (name.starts_with('v')) name.remove_prefix(1);
  const auto rule = rules.find(name);
  if (rule == rules.end() || is_uncovered(in, name)) return false;
  rule->second(in);
  return true;
}

}  // namespace far::runahead
