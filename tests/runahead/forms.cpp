#include "tests/runahead/forms.h"

#include <algorithm>
#include <map>
#include <set>

#include "runahead/machine/instruction.h"

namespace far::runahead::test {
namespace {

constexpr auto kLegacy = ZYDIS_INSTRUCTION_ENCODING_LEGACY;
constexpr auto kVex = ZYDIS_INSTRUCTION_ENCODING_VEX;
constexpr auto kEvex = ZYDIS_INSTRUCTION_ENCODING_EVEX;

/// `below(n)` makes each free choice. Zero must give the plainest one, which is always valid.
std::optional<Sample> encode(const Stem& stem, auto below) {
  std::array<std::uint8_t, 32> bytes{};
  std::size_t size = 0;
  const auto put = [&](unsigned byte) { bytes[size++] = byte; };
  const auto one_in = [&](unsigned chances) { return below(chances) == 1; };
  if (one_in(6)) put(0x67);
  if (one_in(6)) put(one_in(4) ? 0x2e : 0x64);
  const unsigned third = one_in(2) ? 15 - below(16) : 15;
  if (stem.encoding == kLegacy) {
    if (one_in(16)) put(0xf0);
    if (one_in(8)) put(0x66);
    if (stem.prefix != 0) put(std::array{0, 0x66, 0xf3, 0xf2}[stem.prefix]);
    if (stem.is_wide != 0 || one_in(2)) put(0x40 | stem.is_wide << 3U | below(8));
    if (stem.map > 0) put(0x0f);
    if (stem.map > 1) put(stem.map == 2 ? 0x38 : 0x3a);
  } else if (stem.encoding == kVex) {
    put(0xc4);
    put((7 - below(8)) << 5U | stem.map);
    put(stem.is_wide << 7U | third << 3U | stem.length << 2U | stem.prefix);
  } else {
    put(0x62);
    put((15 - below(16)) << 4U | stem.map);
    put(stem.is_wide << 7U | third << 3U | 4 | stem.prefix);
    const unsigned mask = one_in(2) ? below(8) | below(2) << 7U : 0;
    put(mask | stem.length << 5U | (one_in(8) ? 16 : 0) | (one_in(4) ? 0 : 8));
  }
  put(stem.opcode);
  // Often with an index, or relative to rip.
  const unsigned operand = one_in(3) ? 4 + below(2) : below(8);
  put((stem.modrm < 0xc0 ? stem.modrm | below(3) << 6U : stem.modrm) ^ operand);
  for (std::size_t rest = size; rest < ZYDIS_MAX_INSTRUCTION_LENGTH; ++rest) {
    bytes[rest] = below(256) >> (one_in(2) ? below(8) : 0);
  }
  return Sample::decode(bytes);
}

bool is_harmless(const Sample& sample) {
  // clang-format off
  static const std::set kExtensions{
      ZYDIS_ISA_EXT_BASE, ZYDIS_ISA_EXT_LONGMODE, ZYDIS_ISA_EXT_X87, ZYDIS_ISA_EXT_MMX,
      ZYDIS_ISA_EXT_SSE, ZYDIS_ISA_EXT_SSE2, ZYDIS_ISA_EXT_SSE3, ZYDIS_ISA_EXT_SSSE3,
      ZYDIS_ISA_EXT_SSE4, ZYDIS_ISA_EXT_AVX, ZYDIS_ISA_EXT_AVX2, ZYDIS_ISA_EXT_FMA,
      ZYDIS_ISA_EXT_BMI1, ZYDIS_ISA_EXT_BMI2, ZYDIS_ISA_EXT_ADOX_ADCX, ZYDIS_ISA_EXT_AES,
      ZYDIS_ISA_EXT_PCLMULQDQ, ZYDIS_ISA_EXT_SHA};
  static const std::set kCategories{
      ZYDIS_CATEGORY_SYSTEM, ZYDIS_CATEGORY_SYSCALL, ZYDIS_CATEGORY_SYSRET, ZYDIS_CATEGORY_INTERRUPT,
      ZYDIS_CATEGORY_IO, ZYDIS_CATEGORY_IOSTRINGOP};
  static const std::set kMnemonics{
      ZYDIS_MNEMONIC_POPF, ZYDIS_MNEMONIC_POPFQ, ZYDIS_MNEMONIC_STD, ZYDIS_MNEMONIC_ENTER,
      ZYDIS_MNEMONIC_LDMXCSR, ZYDIS_MNEMONIC_VLDMXCSR, ZYDIS_MNEMONIC_FXSAVE, ZYDIS_MNEMONIC_FXSAVE64,
      ZYDIS_MNEMONIC_FXRSTOR, ZYDIS_MNEMONIC_FXRSTOR64};
  // clang-format on
  const bool changes_place = std::ranges::any_of(sample.operands(), [](const auto& operand) {
    if (operand.type != ZYDIS_OPERAND_TYPE_REGISTER) return false;
    const ZydisRegisterClass kind = ZydisRegisterGetClass(operand.reg.value);
    return kind == ZYDIS_REGCLASS_IP || (kind == ZYDIS_REGCLASS_SEGMENT &&
                                         (operand.actions & ZYDIS_OPERAND_ACTION_MASK_WRITE) != 0);
  });
  const ZydisDecodedInstruction& facts = sample.facts;
  return !changes_place && (facts.attributes & ZYDIS_ATTRIB_IS_PRIVILEGED) == 0 &&
         !kCategories.contains(facts.meta.category) && !kMnemonics.contains(facts.mnemonic) &&
         (kExtensions.contains(facts.meta.isa_ext) || sample.has_rule());
}

std::vector<int> shape_of(const Sample& sample) {
  std::vector<int> shape{sample.facts.mnemonic, sample.facts.encoding, sample.facts.operand_width,
                         (sample.facts.attributes & ZYDIS_ATTRIB_HAS_REP) != 0};
  for (const ZydisDecodedOperand& operand : sample.operands()) {
    const bool is_register = operand.type == ZYDIS_OPERAND_TYPE_REGISTER;
    shape.insert(shape.end(), {operand.type, operand.size,
                               is_register ? ZydisRegisterGetClass(operand.reg.value) : 0});
  }
  return shape;
}

void for_each_operation(Stem stem, auto visit) {
  for (stem.opcode = 0; stem.opcode < 256; ++stem.opcode) {
    // In these two groups, every bit of the next byte chooses.
    const bool is_group = stem.map == 1 && (stem.opcode == 0x01 || stem.opcode == 0x1e);
    for (stem.modrm = 0; stem.modrm < 0x40; stem.modrm += 8) visit(stem);
    for (stem.modrm = 0xc0; stem.modrm < 256; stem.modrm += is_group ? 1 : 8) visit(stem);
  }
}

std::vector<Form> find_forms() {
  std::vector<Form> forms;
  std::map<std::vector<int>, std::size_t> places;
  const auto visit = [&](const Stem& stem) {
    const std::optional<Sample> sample = encode(stem, [](unsigned) { return 0U; });
    // Otherwise the opcode was itself a prefix or an escape.
    if (!sample || sample->facts.opcode != stem.opcode || sample->facts.encoding != stem.encoding ||
        !is_harmless(*sample)) {
      return;
    }
    const auto [place, is_new] = places.try_emplace(shape_of(*sample), forms.size());
    if (is_new) forms.push_back({*sample});
    forms[place->second].stems.push_back(stem);
  };
  for (const auto& [encoding, lengths] : {std::pair{kLegacy, 1U}, {kVex, 2U}, {kEvex, 3U}}) {
    for (unsigned bits = 0; bits < 32 * lengths; ++bits) {
      for_each_operation({encoding, bits % 4, bits / 4 % 4, bits / 16 % 2, bits / 32}, visit);
    }
  }
  return forms;
}

}  // namespace

std::optional<Sample> Sample::decode(std::span<const std::uint8_t> start) {
  ZydisDecoder decoder;
  ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
  Sample sample;
  if (!ZYAN_SUCCESS(ZydisDecoderDecodeFull(&decoder, start.data(), start.size(), &sample.facts,
                                           sample.all_operands.data()))) {
    return std::nullopt;
  }
  std::copy_n(start.begin(), sample.facts.length, sample.bytes.begin());
  return sample;
}

bool Sample::has_rule() const {
  Block block;
  Instruction instruction(block);
  return instruction.decode(code()) &&
         (translate_integer(instruction) || translate_vector(instruction));
}

std::string Sample::text() const {
  ZydisDisassembledInstruction shown;
  ZydisDisassembleIntel(ZYDIS_MACHINE_MODE_LONG_64, 0, bytes.data(), facts.length, &shown);
  std::string text = std::string(shown.text) + " ;";
  for (const std::uint8_t byte : code()) {
    text += {' ', "0123456789abcdef"[byte / 16], "0123456789abcdef"[byte % 16]};
  }
  return text;
}

Sample Form::draw(Random& random) const {
  for (;;) {
    const std::optional<Sample> sample =
        encode(stems[random() % stems.size()],
               [&](unsigned bound) { return static_cast<unsigned>(random() % bound); });
    if (sample && sample->facts.mnemonic == example.facts.mnemonic && is_harmless(*sample)) {
      return *sample;
    }
  }
}

const std::vector<Form>& all_forms() {
  static const std::vector<Form> forms = find_forms();
  return forms;
}

}  // namespace far::runahead::test
