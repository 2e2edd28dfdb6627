// The vector instructions that only rearrange bytes, in a way that is known when they are decoded.

#include "runahead/machine/translate_rules.h"

namespace far::runahead::vector_rules {
namespace {

constexpr unsigned kSseBytes = 16;
constexpr unsigned kRight = Shuffle::kRight;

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

}  // namespace

void add_shuffles(Rules& rules) {
  rules.add({"movss"}, move_scalar(4));
  rules.add({"movsd"}, move_scalar(8));
  rules.add({"movlps", "movlpd"}, move_half(0));
  rules.add({"movhps", "movhpd", "movlhps"}, move_half(1));
  rules.add({"movhlps"}, shuffle_two([](unsigned byte, unsigned) {
              return byte < 8 ? kRight + 8 + byte : byte;
            }));
  rules.add({"movddup"},
            shuffle_one(in_each_part([](unsigned byte, unsigned) { return byte % 8; })));
  rules.add({"broadcastss"}, shuffle_one([](unsigned byte, unsigned) { return byte % 4; }));
  rules.add({"pshufd"}, shuffle_one(pick_four(4, 0)));
  rules.add({"pshuflw"}, shuffle_one(pick_four(2, 0)));
  rules.add({"pshufhw"}, shuffle_one(pick_four(2, 8)));
  rules.add({"shufps"}, shuffle_two([](unsigned byte, unsigned immediate) {
              return byte / 8 % 2 * kRight + pick_four(4, 0)(byte, immediate);
            }));
  rules.add({"shufpd"}, shuffle_two([](unsigned byte, unsigned immediate) {
              return byte / 8 % 2 * kRight + byte / 16 * 16 + (immediate >> byte / 8 & 1) * 8 +
                     byte % 8;
            }));
  rules.add({"psrldq"}, shuffle_one(in_each_part([](unsigned byte, unsigned by) {
              return byte + by < kSseBytes ? byte + by : Shuffle::kZero;
            })));
  rules.add({"pslldq"}, shuffle_one(in_each_part([](unsigned byte, unsigned by) {
              return byte >= by ? byte - by : Shuffle::kZero;
            })));
  rules.add({"palignr"}, shuffle_two(in_each_part([](unsigned byte, unsigned by) {
              const unsigned place = byte + by;
              return place < kSseBytes       ? kRight + place
                     : place < 2 * kSseBytes ? place - kSseBytes
                                             : Shuffle::kZero;
            })));
  rules.add({"inserti128", "insertf128"}, insert(kSseBytes));
  rules.add({"extracti128", "extractf128"}, extract(kSseBytes));

  const std::string letters = "bwdq";
  for (std::size_t order = 0; order < letters.size(); ++order) {
    const char letter = letters[order];
    const auto lane = static_cast<std::uint8_t>(1U << order);
    const auto named = [&](const std::string& stem) { return stem + letter; };
    rules.add({named("pinsr")}, insert(lane));
    rules.add({named("pextr")}, extract(lane));
    rules.add({named("pbroadcast")},
              shuffle_one([=](unsigned byte, unsigned) { return byte % lane; }));
    const std::string doubled = letter == 'q' ? "dq" : letters.substr(order + 1, 1);
    rules.add({named("punpckl") + doubled}, interleave(lane, 0));
    rules.add({named("punpckh") + doubled}, interleave(lane, 8));
    for (std::size_t wider = order + 1; wider < letters.size(); ++wider) {
      rules.add({named("pmovzx") + letters[wider]}, shuffle_one([=](unsigned byte, unsigned) {
                  const unsigned part = byte % (1U << wider);
                  return part < lane ? (byte >> wider) * lane + part : Shuffle::kZero;
                }));
    }
  }
}

}  // namespace far::runahead::vector_rules
