// The interpreter against the real processor. `--rng-seed N` gives other trials.

#include <set>
#include <sstream>

#include "tests/runahead/trial.h"
#include "tests/support/catch.h"

namespace far::runahead::test {
namespace {

// So that a rule cannot be lost unnoticed. Any other that is added is tried all the same.
constexpr const char* kIntegerRules =
    "mov movzx movnti lea movsx movsxd cbw cwde cdqe cwd cdq cqo push pop leave xchg xadd cmpxchg "
    "nop endbr64 add adc sub sbb inc dec neg cmp imul mul mulx div idiv and or xor not andn test "
    "shl shlx shr shrx sar sarx rol ror rorx shld shrd bswap movbe crc32 popcnt lzcnt tzcnt bsr "
    "bsf bzhi blsr blsi blsmsk bt bts btr btc movsb movsw movsq stosb stosw stosd stosq setz setle "
    "setp cmovb cmovnl";
/// Each with a "v" too.
constexpr const char* kSseRules =
    "movaps movapd movups movupd movdqa movdqu lddqu movntdq movntps movd movq movss movsd movlps "
    "movlpd movhps movhpd movlhps movhlps movddup pand andps andpd pandn andnps andnpd por orps "
    "orpd pxor xorps xorpd pmuludq pshufb pmovmskb movmskps movmskpd ptest comiss comisd ucomiss "
    "ucomisd pshufd pshuflw pshufhw shufps shufpd psrldq pslldq palignr paddb paddw paddd paddq "
    "psubb psubw psubd psubq pmullw pmulld pminub pminuw pminud pmaxub pmaxuw pmaxud pcmpeqb "
    "pcmpeqw pcmpeqd pcmpeqq pcmpgtb pcmpgtw pcmpgtd pcmpgtq psllw pslld psllq psrlw psrld psrlq "
    "pinsrb pinsrw pinsrd pinsrq pextrb pextrw pextrd pextrq punpcklbw punpcklwd punpckldq "
    "punpcklqdq punpckhbw punpckhwd punpckhdq punpckhqdq pmovzxbw pmovzxbd pmovzxbq pmovzxwd "
    "pmovzxwq pmovzxdq";
constexpr const char* kAvxRules =
    "vzeroupper vzeroall vinserti128 vinsertf128 vextracti128 vextractf128 vpbroadcastb "
    "vpbroadcastw vpbroadcastd vpbroadcastq vbroadcastss";

bool can_run_trials() {
  const bool can = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2");
  if (!can) WARN("skipped: this processor lacks AVX2 or BMI2");
  return can;
}

bool passes(Trial& trial) {
  std::string fault = trial.check_known();
  for (int round = 0; round < 2 && fault.empty(); ++round) fault = trial.check_partly_known();
  if (!fault.empty()) FAIL_CHECK(fault);
  return fault.empty();
}

struct Tally {
  int ran = 0;
  int ran_with_rule = 0;
  bool is_unsupported = false;
};

Tally try_form(const Form& form, int wanted, Cpu& cpu, Random& random) {
  constexpr int kMostRefusals = 8;
  Tally tally;
  for (int tried = 0, refused = 0; tally.ran < wanted && tried < 8 * wanted; ++tried) {
    const Sample sample = form.draw(random);
    Trial trial(cpu, random);
    const int signal = trial.add(sample);
    if (signal == SIGILL && tally.ran == 0 && ++refused == kMostRefusals) {
      return {.is_unsupported = true};
    }
    if (signal != 0) continue;
    ++tally.ran;
    tally.ran_with_rule += sample.has_rule();
    if (!passes(trial)) break;
  }
  return tally;
}

}  // namespace

TEST_CASE("every form that has a rule gives the processor's results, and knows them") {
  if (!can_run_trials()) return;
  Cpu cpu;
  Random random(Catch::rngSeed());
  std::set<std::string> exercised;
  for (const Form& form : all_forms()) {
    if (!form.example.has_rule()) continue;
    // Integers have more edge cases.
    const bool is_integer = form.example.facts.meta.isa_ext == ZYDIS_ISA_EXT_BASE ||
                            form.example.facts.cpu_flags->modified != 0;
    const Tally tally = try_form(form, is_integer ? 60 : 16, cpu, random);
    if (tally.is_unsupported) continue;
    INFO(form.example.text());
    CHECK(tally.ran_with_rule > 0);
    exercised.insert(ZydisMnemonicGetString(form.example.facts.mnemonic));
  }
  for (const auto& [prefix, names] :
       {std::pair{"", kIntegerRules}, {"", kSseRules}, {"v", kSseRules}, {"", kAvxRules}}) {
    std::istringstream words(names);
    for (std::string name; words >> name;) {
      INFO(prefix + name);
      CHECK(exercised.contains(prefix + name));
    }
  }
}

TEST_CASE("an instruction with no rule leaves nothing known that it changes") {
  if (!can_run_trials()) return;
  Cpu cpu;
  Random random(Catch::rngSeed());
  int ran = 0;
  for (const Form& form : all_forms()) {
    if (!form.example.has_rule()) ran += try_form(form, 8, cpu, random).ran;
  }
  CHECK(ran > 5000);
}

TEST_CASE("a 32-bit address with no base is not taken for one with r13d") {
  if (!can_run_trials()) return;
  Cpu cpu;
  Random random(Catch::rngSeed());
  Trial trial(cpu, random);
  // lea r10d, [r8d*4+0x12345678]
  constexpr std::array<std::uint8_t, 9> kCode{0x67, 0x47, 0x8d, 0x14, 0x85, 0x78, 0x56, 0x34, 0x12};
  REQUIRE(trial.add(*Sample::decode(kCode)) == 0);
  CHECK(passes(trial));
}

TEST_CASE("a block of several instructions gives the processor's results") {
  if (!can_run_trials()) return;
  Cpu cpu;
  Random random(Catch::rngSeed());
  std::vector<const Form*> forms;
  for (const Form& form : all_forms()) {
    const bool is_evex = form.example.facts.encoding == ZYDIS_INSTRUCTION_ENCODING_EVEX;
    if (form.example.has_rule() && (!is_evex || Cpu::has_avx512())) forms.push_back(&form);
  }
  for (int round = 0; round < 3000; ++round) {
    Trial trial(cpu, random);
    // With their moves, so many always fit in a block.
    for (int added = 0; added < 5;) {
      added += trial.add(forms[random() % forms.size()]->draw(random)) == 0;
    }
    if (!passes(trial)) break;
  }
}

TEST_CASE("branches, jumps, calls and returns go where the processor goes") {
  if (!can_run_trials()) return;
  std::vector<std::vector<std::uint8_t>> jumps{
      {0xeb, 0},                       // jmp short
      {0xe9, 0, 0, 0, 0},              // jmp near
      {0xff, 0xe0},                    // jmp rax
      {0x3e, 0x41, 0xff, 0xe3},        // notrack jmp r11
      {0xf2, 0xff, 0x25, 0, 0, 0, 0},  // bnd jmp [rip]
      {0xff, 0x24, 0xcd, 0, 0, 0, 0},  // jmp [rcx*8]
      {0xe8, 0, 0, 0, 0},              // call
      {0x67, 0xe8, 0, 0, 0, 0},        // call, as the linker relaxes it
      {0xff, 0xd2},                    // call rdx
      {0xff, 0x50, 0x10},              // call [rax+16]
      {0xff, 0x54, 0x24, 0xf8},        // call [rsp-8]
      {0x64, 0xff, 0x13},              // call fs:[rbx]
      {0xc3},                          // ret
      {0xf3, 0xc3},                    // rep ret
  };
  for (std::uint8_t condition = 0; condition < 16; ++condition) {
    jumps.push_back({static_cast<std::uint8_t>(0x70 + condition), 0});
    jumps.push_back({0x0f, static_cast<std::uint8_t>(0x80 + condition), 0, 0, 0, 0});
  }
  Cpu cpu;
  Random random(Catch::rngSeed());
  for (const std::vector<std::uint8_t>& code : jumps) {
    const Sample sample = *Sample::decode(code);
    int ran = 0;
    for (int round = 0; round < 100; ++round) {
      Trial trial(cpu, random);
      if (trial.add(sample) == 0 && passes(trial)) ++ran;
    }
    INFO(sample.text());
    REQUIRE(ran > 50);
  }
}

}  // namespace far::runahead::test
