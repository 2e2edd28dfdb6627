// What can be checked of the AVX-512 rules with no processor that has it.

#include <regex>

#include "runahead/machine/translate.h"
#include "tests/runahead/inputs.h"
#include "tests/runahead/own_pages.h"
#include "tests/runahead/run_block.h"
#include "tests/support/catch.h"

namespace far::runahead::test {
namespace {

using Encoded = std::vector<std::uint8_t>;

/// The same operation in VEX's encoding, if there is one.
std::optional<Sample> twin_of(const Sample& sample) {
  static const std::regex lane_in_name("^(vmovdq[au]|vpandn|vpand|vpor|vpxor)([dq]|\\d+)$");
  const ZydisDecodedInstruction& facts = sample.facts;
  if (facts.avx.mask.reg > ZYDIS_REGISTER_K0 || !sample.has_rule()) return std::nullopt;
  // Zydis 4.0 misreads such an address, so the twin would have another.
  if (facts.address_width == 32 && facts.raw.sib.base == 5) return std::nullopt;
  ZydisEncoderRequest request;
  ZydisEncoderDecodedInstructionToEncoderRequest(&facts, sample.all_operands.data(),
                                                 facts.operand_count_visible, &request);
  const std::string name =
      std::regex_replace(ZydisMnemonicGetString(facts.mnemonic), lane_in_name, "$1");
  while (ZydisMnemonicGetString(request.mnemonic) != name) {
    request.mnemonic = static_cast<ZydisMnemonic>(request.mnemonic - 1);
  }
  if (sample.all_operands[1].encoding == ZYDIS_OPERAND_ENCODING_MASK) {
    std::shift_left(request.operands + 1, request.operands + request.operand_count--, 1);
  }
  request.allowed_encodings = ZYDIS_ENCODABLE_ENCODING_VEX;
  request.evex = {};
  std::array<std::uint8_t, ZYDIS_MAX_INSTRUCTION_LENGTH> bytes{};
  ZyanUSize size = bytes.size();
  if (!ZYAN_SUCCESS(ZydisEncoderEncodeInstruction(&request, bytes.data(), &size)))
    return std::nullopt;
  return Sample::decode(bytes);
}

bool have_same_steps(const Sample& one, const Sample& other) {
  // They end at one address, for operands that are relative to it.
  const Block first = translate(4096 - one.facts.length, one.code());
  const Block second = translate(4096 - other.facts.length, other.code());
  const auto fields = [](const Op& op) {
    return std::tuple(op.code, op.size, op.target, op.left, op.right, op.detail, op.number,
                      +op.keeps_upper);
  };
  return first.shuffles == second.shuffles &&
         std::ranges::equal(first.ops, second.ops, {}, fields, fields);
}

State run_code(const Encoded& code, const Snapshot& snapshot) {
  OwnPages pages;
  Memory memory(pages);
  State state = known_state(snapshot);
  run_block(translate(0, code), state, memory);
  return state;
}

std::uint64_t mask_after(const Encoded& code, const Snapshot& snapshot) {
  const Value mask = run_code(code, snapshot).registers[k0 + 1];
  REQUIRE(mask.is_known());
  return mask.bits;
}

}  // namespace

TEST_CASE("an EVEX instruction has the same steps as its twin in VEX") {
  Random random(Catch::rngSeed());
  int twins = 0;
  for (const Form& form : all_forms()) {
    const ZydisDecodedInstruction& facts = form.example.facts;
    if (facts.encoding != ZYDIS_INSTRUCTION_ENCODING_EVEX || facts.avx.vector_length > 256)
      continue;
    for (int round = 0; round < 10; ++round) {
      const Sample sample = round == 0 ? form.example : form.draw(random);
      const std::optional<Sample> twin = twin_of(sample);
      if (!twin) continue;
      ++twins;
      if (!have_same_steps(sample, *twin)) FAIL_CHECK(sample.text() << "\n" << twin->text());
    }
  }
  CHECK(twins > 1000);
}

TEST_CASE("a mask chooses whole lanes of a move") {
  Random random(Catch::rngSeed());
  // The third byte of vmovdqu8, 16, 32 and 64.
  for (const auto& [lane, kind] :
       {std::pair<unsigned, std::uint8_t>{1, 0x7f}, {2, 0xff}, {4, 0x7e}, {8, 0xfe}}) {
    for (const bool clears : {false, true}) {
      Snapshot snapshot = random_snapshot(random);
      snapshot.masks[2] = random();
      auto expected = snapshot.vectors[1];
      for (unsigned byte = 0; byte < expected.size(); ++byte) {
        if (clears) expected[byte] = 0;
        if ((snapshot.masks[2] >> byte / lane & 1) != 0) expected[byte] = snapshot.vectors[3][byte];
      }
      // vmovdqu zmm1{k2}, zmm3
      const Encoded code{0x62, 0xf1, kind, static_cast<std::uint8_t>(clears ? 0xca : 0x4a),
                         0x6f, 0xcb};
      const Vector found = run_code(code, snapshot).vectors[1];
      CAPTURE(lane, clears);
      CHECK((found.known == kAllBits && found.bytes == expected));
    }
  }
}

TEST_CASE("a comparison gives a bit for each lane that its mask allows") {
  Random random(Catch::rngSeed());
  for (unsigned round = 0; round < 160; ++round) {
    const Snapshot snapshot = random_snapshot(random);
    const std::uint8_t predicate = round % 8;
    const bool is_signed = round / 8 % 2 != 0;
    std::uint64_t expected = 0;
    for (unsigned lane = 0; lane < 16; ++lane) {
      const auto number = [&](unsigned name) {
        std::uint32_t bits = 0;
        std::memcpy(&bits, &snapshot.vectors[name][lane * sizeof bits], sizeof bits);
        return is_signed ? std::int64_t{static_cast<std::int32_t>(bits)} : std::int64_t{bits};
      };
      const std::int64_t a = number(2), b = number(3);
      const std::array is_met{a == b, a<b, a <= b, false, a != b, a >= b, a> b, true};
      expected |= static_cast<std::uint64_t>(is_met[predicate]) << lane;
    }
    // vpcmpud or vpcmpd k1{k2}, zmm2, zmm3
    const Encoded code{0x62, 0xf3,     0x6d, 0x4a, static_cast<std::uint8_t>(0x1e + is_signed),
                       0xcb, predicate};
    REQUIRE(mask_after(code, snapshot) == (expected & snapshot.masks[2]));
  }
}

TEST_CASE("vpternlog looks each bit up in its table") {
  Snapshot snapshot;
  snapshot.vectors[1].fill(0xf0);
  snapshot.vectors[2].fill(0xcc);
  snapshot.vectors[3].fill(0xaa);
  for (unsigned table = 0; table < 256; ++table) {
    // vpternlogd zmm1, zmm2, zmm3
    const Encoded code{0x62, 0xf3, 0x6d, 0x48, 0x25, 0xcb, static_cast<std::uint8_t>(table)};
    REQUIRE(std::ranges::count(run_code(code, snapshot).vectors[1].bytes, table) == 64);
  }
}

TEST_CASE("kortest tells whether two masks together are empty or full") {
  const auto flags_after = [](std::uint64_t one, std::uint64_t other) {
    // kortestw k1, k2
    const Flags flags = run_code({0xc5, 0xf8, 0x98, 0xca}, {.masks = {0, one, other}}).flags;
    REQUIRE((flags.known & Flags::kArithmetic) == Flags::kArithmetic);
    return flags.bits & Flags::kArithmetic;
  };
  CHECK(flags_after(0x10000, 0) == Flags::kZero);
  CHECK(flags_after(0xf00f, 0x0ff0) == Flags::kCarry);
  CHECK(flags_after(0, 0x8000) == 0);
}

TEST_CASE("masks are joined and moved at each width") {
  Snapshot snapshot;
  snapshot.masks = {0, kAllBits, 0x0123456789abcdef, 0xfedcba9876543210};
  // kunpck k1, k2, k3
  CHECK(mask_after({0xc5, 0xed, 0x4b, 0xcb}, snapshot) == 0xef10);
  CHECK(mask_after({0xc5, 0xec, 0x4b, 0xcb}, snapshot) == 0xcdef3210);
  CHECK(mask_after({0xc4, 0xe1, 0xec, 0x4b, 0xcb}, snapshot) == 0x89abcdef76543210);
  // kmov k1, k2
  CHECK(mask_after({0xc5, 0xf9, 0x90, 0xca}, snapshot) == 0xef);
  CHECK(mask_after({0xc5, 0xf8, 0x90, 0xca}, snapshot) == 0xcdef);
  CHECK(mask_after({0xc4, 0xe1, 0xf9, 0x90, 0xca}, snapshot) == 0x89abcdef);
  CHECK(mask_after({0xc4, 0xe1, 0xf8, 0x90, 0xca}, snapshot) == 0x0123456789abcdef);
}

}  // namespace far::runahead::test
