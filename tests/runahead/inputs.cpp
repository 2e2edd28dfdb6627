#include "tests/runahead/inputs.h"

#include <algorithm>
#include <cstring>

#include "runahead/machine/instruction.h"

namespace far::runahead::test {
namespace {

using Operand = ZydisDecodedOperand;

/// An operand starts at least so far from either end of the memory, which a string cannot cross.
constexpr std::uint64_t kMargin = 384;
constexpr std::uint64_t kRoom = Snapshot::kMemorySize - 2 * kMargin;
constexpr std::uint64_t kMostRepeats = 32;

std::uint64_t random_word(Random& random) {
  const std::uint64_t dice = random();
  const unsigned width = 8U << (dice >> 8U) % 4;
  const std::uint64_t nudge = (dice >> 16U) % 3 - 1;
  switch (dice % 8) {
    case 0:
      return nudge;
    case 1:
      return (dice >> 24U) % 70;
    case 2:
      return (1ULL << (width - 1)) + nudge;
    case 3:
      return (random() & ~low_bits(width)) | (nudge & low_bits(width));
    case 4:
      return 1ULL << (dice >> 24U) % 64;
    case 5:
      return random() & 0x8101810181018101;
    default:
      return random();
  }
}

/// Works out the registers and the displacement for one instruction.
class Aim {
 public:
  Aim(Sample& sample, std::uint64_t address, Random& random)
      : sample_(sample), end_(address + sample.facts.length), random_(random) {}

  Pointers& pointers() { return pointers_; }

  std::uint64_t address_of(const Operand& operand) {
    const auto& place = operand.mem;
    const std::uint64_t sum =
        value_of(place.base) + value_of(place.index) * place.scale + place.disp.value;
    return (is_narrow(operand) ? sum & UINT32_MAX : sum) +
           (place.segment == ZYDIS_REGISTER_FS ? Cpu::thread_pointer() : 0);
  }

  void point(const Operand& operand, std::uint64_t target) {
    const auto& place = operand.mem;
    const bool has_base = place.base != ZYDIS_REGISTER_NONE && !is_relative(place.base);
    if (place.index != ZYDIS_REGISTER_NONE) {
      pointer(place.index) = has_base && place.base != place.index ? random_word(random_) : 0;
    }
    if (has_base) pointer(place.base) = 0;
    const std::uint64_t gap = target - address_of(operand);
    if (has_base) {
      pointer(place.base) = gap / (place.base == place.index ? place.scale + 1 : 1);
      if (is_narrow(operand)) pointer(place.base) += random_() << 32U;
    } else {
      const std::uint64_t steps = place.index == ZYDIS_REGISTER_NONE ? 0 : random_() % 100;
      if (steps != 0) pointer(place.index) = steps;
      const auto& field = sample_.facts.raw.disp;
      patch(field.offset, field.size, place.disp.value + gap - steps * place.scale);
    }
  }

  void patch(std::size_t offset, std::size_t bits, std::uint64_t value) {
    std::memcpy(&sample_.bytes[offset], &value, bits / 8);
    sample_ = *Sample::decode(sample_.code());
  }

  std::uint64_t& pointer(ZydisRegister name) { return pointers_[Instruction::index_of(name)]; }

 private:
  static bool is_relative(ZydisRegister name) {
    return ZydisRegisterGetClass(name) == ZYDIS_REGCLASS_IP;
  }
  bool is_narrow(const Operand& operand) const {
    return sample_.facts.address_width == 32 &&
           ZydisRegisterGetClass(operand.mem.base) != ZYDIS_REGCLASS_GPR64;
  }
  std::uint64_t value_of(ZydisRegister name) {
    return name == ZYDIS_REGISTER_NONE ? 0 : is_relative(name) ? end_ : pointer(name);
  }

  Sample& sample_;
  std::uint64_t end_;
  Random& random_;
  Pointers pointers_;
};

bool is_access(const Operand& operand) {
  return Instruction::is_memory(operand) && operand.mem.type == ZYDIS_MEMOP_TYPE_MEM;
}

}  // namespace

Snapshot random_snapshot(Random& random) {
  const std::uint64_t theme = random_word(random);
  const std::uint64_t sameness = random() % 4;
  const auto fill = [&](auto& array) {
    for (std::size_t byte = 0; byte < sizeof array; byte += sizeof theme) {
      const std::uint64_t word = random() % 4 < sameness ? theme : random_word(random);
      std::memcpy(reinterpret_cast<char*>(&array) + byte, &word, sizeof word);
    }
  };
  Snapshot snapshot;
  fill(snapshot.general);
  fill(snapshot.masks);
  for (auto& vector : std::span(snapshot.vectors).first(Cpu::has_avx512() ? 32 : 16)) fill(vector);
  fill(snapshot.memory);
  constexpr std::uint64_t kStatusFlags = 0x8d5;
  snapshot.flags = random() & kStatusFlags;
  return snapshot;
}

State known_state(const Snapshot& snapshot) {
  State state;
  std::ranges::transform(snapshot.general, state.registers.begin(), Value::of);
  std::ranges::transform(snapshot.masks, state.registers.begin() + k0, Value::of);
  state.registers[thread_pointer] = Value::of(Cpu::thread_pointer());
  state.flags = Flags::of_rflags(snapshot.flags);
  for (std::size_t name = 0; name < kZeroVector; ++name) {
    state.vectors[name] = {snapshot.vectors[name], kAllBits};
  }
  return state;
}

void blur(Value& value, Random& random) {
  const std::uint64_t dice = random();
  if (dice % 2 == 0) return;
  const unsigned place = (dice >> 8U) % (8U << (dice >> 16U) % 4);
  const std::array<std::uint64_t, 5> choices{kAllBits, random(), 1ULL << place, kAllBits << place,
                                             0xffULL << place / 8 * 8};
  const std::uint64_t unknown = choices[(dice >> 24U) % choices.size()];
  value = {value.bits ^ (unknown & (dice % 4 == 1 ? kAllBits : random())), value.known & ~unknown};
}

void blur(State& state, Random& random) {
  for (Value& value : std::span(state.registers).first(thread_pointer)) blur(value, random);
  Value flags{state.flags.bits, state.flags.known};
  blur(flags, random);
  state.flags = {static_cast<std::uint8_t>(flags.bits % 32),
                 static_cast<std::uint8_t>(flags.known)};
  for (Vector& vector : std::span(state.vectors).first(kZeroVector)) {
    Value wrong = Value::of(0);
    blur(wrong, random);
    vector.known = wrong.known;
    const std::uint8_t noise = random();
    for (unsigned byte = 0; byte < Vector::kSize; ++byte) {
      vector.bytes[byte] ^= (wrong.bits >> byte & 1) * noise;
    }
  }
}

std::optional<Pointers> aim(Sample& sample, std::uint64_t address, Snapshot& snapshot,
                            const Cpu& cpu, Random& random) {
  const ZydisDecodedInstruction& facts = sample.facts;
  const std::uint64_t first = cpu.memory_address() + kMargin;
  const std::uint64_t landing = cpu.landing_address();
  const bool jumps = facts.meta.branch_type != ZYDIS_BRANCH_TYPE_NONE;
  Aim aim(sample, address, random);
  for (const Operand& operand : sample.operands()) {
    const std::uint64_t alignment = random() % 2 == 0 ? 1 : 64;
    if (is_access(operand)) aim.point(operand, first + random() % kRoom / alignment * alignment);
  }
  const auto& operands = sample.all_operands;
  if (facts.meta.category == ZYDIS_CATEGORY_STRINGOP) {
    aim.pointers()[rcx] = random() % kMostRepeats;
  } else if (facts.meta.category == ZYDIS_CATEGORY_BITBYTE && is_access(operands[0]) &&
             facts.operand_count_visible == 2 && Instruction::is_integer(operands[1])) {
    // As compilers use bts. A larger number reaches another word, and that store would be lost.
    aim.pointer(operands[1].reg.value) = random() % facts.operand_width;
  } else if (jumps && facts.raw.imm[0].is_relative != 0) {
    aim.patch(facts.raw.imm[0].offset, facts.raw.imm[0].size, landing - address - facts.length);
  } else if (jumps && Instruction::is_integer(operands[0])) {
    aim.pointer(operands[0].reg.value) = landing;
  }
  for (const Operand& operand : sample.operands()) {
    if (!is_access(operand)) continue;
    const std::uint64_t offset = aim.address_of(operand) - first;
    const bool zydis_misreads = facts.raw.modrm.mod == 0 && operand.mem.base == ZYDIS_REGISTER_R13D;
    if (offset >= kRoom || zydis_misreads) return std::nullopt;
    if (jumps && (operand.actions & ZYDIS_OPERAND_ACTION_MASK_READ) != 0) {
      std::memcpy(&snapshot.memory[kMargin + offset], &landing, sizeof landing);
    }
  }
  return aim.pointers();
}

}  // namespace far::runahead::test
