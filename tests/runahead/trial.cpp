#include "tests/runahead/trial.h"

#include <algorithm>
#include <sstream>

#include "runahead/machine/translate.h"
#include "tests/runahead/inputs.h"
#include "tests/runahead/run_block.h"

namespace far::runahead::test {
namespace {

/// Zeros, over which each trial writes its own memory.
class Blank final : public PageSource {
 public:
  bool is_present(PageNumber) override { return true; }
  bool read(std::uint64_t, std::span<std::uint8_t> bytes) override {
    std::ranges::fill(bytes, 0);
    return true;
  }
};

unsigned vector_count() { return Cpu::has_avx512() ? 32 : 16; }
unsigned vector_size() { return Cpu::has_avx512() ? 64 : 32; }

std::string mismatch(const std::string& what, std::size_t index, Value found, std::uint64_t real) {
  std::ostringstream text;
  text << what << " " << index << std::hex << " is " << found.bits << ", known in " << found.known
       << ", and the processor has " << real;
  return text.str();
}

/// The flags that a rule may leave unknown.
std::uint8_t excused_flags(const Sample& sample) {
  const ZydisAccessedFlags* flags = sample.facts.cpu_flags;
  if (flags == nullptr) return 0;
  const std::string_view name = ZydisMnemonicGetString(sample.facts.mnemonic);
  std::uint8_t excused = Flags::of_rflags(flags->undefined).bits;
  if (name.find("comis") == std::string_view::npos) {
    excused |= Flags::of_rflags(flags->modified | flags->set_0).bits & Flags::kParity;
  }
  const bool is_shift = sample.facts.meta.category == ZYDIS_CATEGORY_SHIFT;
  const bool is_rotation = sample.facts.meta.category == ZYDIS_CATEGORY_ROTATE;
  if (is_shift || is_rotation) excused |= Flags::kOverflow;
  // A narrow operand can be shifted by more than its width.
  if (is_rotation || name.starts_with("bls") || (is_shift && sample.facts.operand_width < 32)) {
    excused |= Flags::kCarry;
  }
  return excused;
}

/// Whether a rule may leave its result unknown.
bool is_excused(const Sample& sample, const Snapshot& before) {
  const ZydisDecodedInstruction& facts = sample.facts;
  if (facts.mnemonic == ZYDIS_MNEMONIC_SHLD || facts.mnemonic == ZYDIS_MNEMONIC_SHRD) {
    const std::uint64_t count =
        facts.raw.imm[0].size != 0 ? facts.raw.imm[0].value.u : before.general[rcx];
    return facts.operand_width == 16 && count % 32 >= 16;
  }
  if (facts.meta.category == ZYDIS_CATEGORY_STRINGOP) {
    const std::uint64_t repeats =
        (facts.attributes & ZYDIS_ATTRIB_HAS_REP) != 0 ? before.general[rcx] : 1;
    const bool copies_over_itself =
        before.general[rdi] - before.general[rsi] < repeats * facts.operand_width / 8;
    return copies_over_itself;
  }
  return std::ranges::any_of(sample.operands(), [](const ZydisDecodedOperand& operand) {
    return operand.type == ZYDIS_OPERAND_TYPE_REGISTER &&
           ZydisRegisterGetClass(operand.reg.value) == ZYDIS_REGCLASS_SEGMENT;
  });
}

Sample move_into(std::uint8_t name, std::uint64_t value) {
  std::array<std::uint8_t, 10> bytes{static_cast<std::uint8_t>(0x48 + name / 8),
                                     static_cast<std::uint8_t>(0xb8 + name % 8)};
  std::memcpy(&bytes[2], &value, sizeof value);
  return *Sample::decode(bytes);
}

}  // namespace

Trial::Trial(Cpu& cpu, Random& random)
    : cpu_(cpu), random_(random), before_(random_snapshot(random)), after_(before_) {}

int Trial::add(Sample sample) {
  const bool is_first = samples_.empty();
  const std::uint64_t address = cpu_.code_address() + code_.size();
  Snapshot start = after_;
  std::optional<Pointers> pointers = aim(sample, address, start, cpu_, random_);
  std::vector<Sample> added;
  if (pointers && !is_first) {
    // The moves come first, so an operand that is relative to rip must be aimed again.
    const std::size_t moves = pointers->size() * move_into(rax, 0).facts.length;
    pointers = aim(sample, address + moves, start, cpu_, random_);
  }
  if (!pointers) return SIGSEGV;
  std::size_t offset = 0;
  for (const auto& [name, value] : *pointers) {
    start.general[name] = value;
    if (!is_first) offset += added.emplace_back(move_into(name, value)).facts.length;
  }
  Snapshot end = start;
  const Cpu::Ending ending = cpu_.run(address + offset, sample.code(), end);
  if (ending.signal != 0) return ending.signal;
  if (is_first) {
    before_ = start;
    for (const auto& pointer : *pointers) pointers_.push_back(pointer.first);
  }
  after_ = end;
  has_jumped_ = ending.has_jumped;
  added.push_back(sample);
  for (const Sample& each : added) {
    samples_.push_back(each);
    code_.insert(code_.end(), each.code().begin(), each.code().end());
  }
  return 0;
}

std::string Trial::check_known() {
  const Outcome outcome = interpret(known_state(before_), false);
  const std::string fault = find_wrong(outcome, true);
  return describe(fault.empty() && samples_.size() == 1 ? find_unknown(outcome) : fault);
}

std::string Trial::check_partly_known() {
  State state = known_state(before_);
  blur(state, random_);
  // A store to an unknown address is lost, and later instructions could load what it replaced.
  const bool keeps_pointers = samples_.size() > 1 || random_() % 4 != 0;
  if (keeps_pointers) {
    for (const std::uint8_t name : pointers_)
      state.registers[name] = Value::of(before_.general[name]);
  }
  return describe(find_wrong(interpret(state, true), keeps_pointers));
}

Trial::Outcome Trial::interpret(State state, bool blurs_memory) {
  static Blank blank;
  static Memory memory(blank);
  Outcome outcome{translate(cpu_.code_address(), code_), state, before_.memory};
  for (std::size_t byte = 0; byte < Snapshot::kMemorySize; byte += sizeof(std::uint64_t)) {
    Value word = Value::of(0);
    std::memcpy(&word.bits, &outcome.bytes[byte], sizeof word.bits);
    if (blurs_memory) blur(word, random_);
    std::memcpy(&outcome.bytes[byte], &word.bits, sizeof word.bits);
    std::memcpy(&outcome.known[byte], &word.known, sizeof word.known);
  }
  const std::uint64_t address = cpu_.memory_address();
  memory.begin_run();
  memory.write(address, Snapshot::kMemorySize, outcome.bytes.data(), outcome.known.data(), 0);
  outcome.next = run_block(outcome.block, outcome.state, memory);
  memory.read(address, Snapshot::kMemorySize, outcome.bytes.data(), outcome.known.data(), 0);
  return outcome;
}

std::string Trial::find_wrong(const Outcome& outcome, bool in_memory) const {
  const std::uint64_t end = cpu_.code_address() + code_.size();
  // The interpreter does not go on, so it claims nothing.
  if (outcome.block.exit == Block::Exit::stop) return {};
  const State real = known_state(after_);
  const State& state = outcome.state;
  const auto differs = [](Value found, std::uint64_t bits) {
    return ((found.bits ^ bits) & found.known) != 0;
  };
  const Value next = outcome.next;
  const std::uint64_t real_next = has_jumped_ ? cpu_.landing_address() : end;
  if (differs(next, real_next)) return mismatch("exit", 0, next, real_next);
  for (unsigned name = 0; name <= always_zero; ++name) {
    if (differs(state.registers[name], real.registers[name].bits)) {
      return mismatch("register", name, state.registers[name], real.registers[name].bits);
    }
  }
  if (const Value flags{state.flags.bits, state.flags.known}; differs(flags, real.flags.bits)) {
    return mismatch("flags", 0, flags, real.flags.bits);
  }
  for (unsigned name = 0; name < vector_count(); ++name) {
    const Vector& vector = state.vectors[name];
    for (unsigned byte = 0, size = vector_size(); byte < size; ++byte) {
      const Value found{vector.bytes[byte], (vector.known >> byte & 1) * UINT8_MAX};
      if (differs(found, after_.vectors[name][byte])) {
        return mismatch("vector " + std::to_string(name) + ", byte", byte, found,
                        after_.vectors[name][byte]);
      }
    }
  }
  for (std::size_t byte = 0; in_memory && byte < Snapshot::kMemorySize; ++byte) {
    const Value found{outcome.bytes[byte], outcome.known[byte]};
    if (differs(found, after_.memory[byte])) {
      return mismatch("byte", byte, found, after_.memory[byte]);
    }
  }
  return {};
}

std::string Trial::find_unknown(const Outcome& outcome) const {
  const Sample& sample = samples_.front();
  const bool jumps = sample.facts.meta.branch_type != ZYDIS_BRANCH_TYPE_NONE;
  if (!(jumps || sample.has_rule()) || is_excused(sample, before_)) return {};
  const State& state = outcome.state;
  if (!outcome.next.is_known()) return "the exit is unknown";
  for (unsigned name = 0; name <= always_zero; ++name) {
    if (!state.registers[name].is_known()) return "unknown: register " + std::to_string(name);
  }
  for (unsigned name = 0; name <= kZeroVector; ++name) {
    if (state.vectors[name].known != kAllBits) return "unknown: vector " + std::to_string(name);
  }
  const unsigned flags =
      (Flags::kArithmetic | Flags::kParity) & ~state.flags.known & ~excused_flags(sample);
  if (flags != 0) return "unknown: flags " + std::to_string(flags);
  return std::ranges::min(outcome.known) == UINT8_MAX ? "" : "unknown: memory";
}

std::string Trial::describe(const std::string& fault) const {
  if (fault.empty()) return {};
  std::ostringstream text;
  for (const Sample& sample : samples_) text << sample.text() << "\n";
  text << fault << "\nfrom flags " << std::hex << before_.flags << " and registers";
  for (const std::uint64_t value : before_.general) text << " " << value;
  return text.str();
}

}  // namespace far::runahead::test
