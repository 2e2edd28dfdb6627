// Any code, data, registers and missing pages, through several runs and passes of one Explorer.

#include <set>

#include "runahead/explorer.h"
#include "runahead/machine/translate.h"
#include "tests/fuzz/fuzzer.h"

namespace {

using namespace far;
using namespace far::runahead;
using fuzz::insist;

fuzz::Milestone page_named("a page is named");
fuzz::Milestone pages_limited("a run ends at most_pages");
fuzz::Milestone link_found("a later pass names a page");
fuzz::Milestone lesson_taken("a lesson walks again");
fuzz::Milestone vector_step("a step on vectors is decoded");
fuzz::Milestone branch_decoded("a branch is decoded");

constexpr std::uint64_t kBase = 1ULL << 30U;
/// In a page that is seldom missing.
constexpr std::uint64_t kStack = kBase + 16 * kPageSize + 2048;
/// Comes before the input's code, which seldom has a chain of two loads:
/// movzx eax, byte [kBase + 4096]; shl eax, 12; mov al, [rax + kBase + 8192]
constexpr std::array<std::uint8_t, 17> kChain{0x0f, 0xb6, 0x04, 0x25, 0x00, 0x10, 0x00, 0x40, 0xc1,
                                              0xe0, 0x0c, 0x8a, 0x80, 0x00, 0x20, 0x00, 0x40};
/// Comes after it, and has a call to learn from. It also calls any code that rbp points to.
/// again: call delay; add rbx, 0x3000; mov al, [rbx]; test ebp, ebp; jz again; call rbp; jmp again
/// delay: mov cl, 255; dec cl; jnz -4; ret
constexpr std::array<std::uint8_t, 29> kLoop{
    0xe8, 0x11, 0x00, 0x00, 0x00, 0x48, 0x81, 0xc3, 0x00, 0x30, 0x00, 0x00, 0x8a, 0x03, 0x85,
    0xed, 0x74, 0xee, 0xff, 0xd5, 0xeb, 0xea, 0xb1, 0xff, 0xfe, 0xc9, 0x75, 0xfc, 0xc3};

/// The same bytes over and over, so that any jump finds code and any pointer finds data.
struct RepeatingPages final : PageSource {
  bool is_present(PageNumber page) override { return !is_in(missing, page); }
  bool read(std::uint64_t address, std::span<std::uint8_t> out) override {
    ++calls;
    const PageNumber page = PageNumber::containing(address);
    insist(!out.empty() && page == PageNumber::containing(address + out.size() - 1),
           "a read lies in one page");
    for (std::size_t done = 0, part = 0; done < out.size(); done += part) {
      const std::size_t start = (address + done - kBase) % bytes.size();
      part = std::min(out.size() - done, bytes.size() - start);
      std::memcpy(&out[done], &bytes[start], part);
    }
    return !is_in(leaving, page);
  }
  static bool is_in(std::uint16_t set, PageNumber page) {
    return (set >> page.index % 16 & 1) != 0;
  }

  std::vector<std::uint8_t> bytes;
  std::uint16_t missing = 0;
  /// These are gone by the time that they are read.
  std::uint16_t leaving = 0;
  /// Either, in some pass of the run. A run remembers that, and after a lesson may name one again.
  std::uint16_t missed_in_run = 0;
  std::uint32_t run = 0;
  std::uint64_t calls = 0;
};

/// The sanitizers miss an index that stays within a State, and a shift that is never run.
void check_step(const Op& op, const Block& block) {
  using Code = Op::Code;
  const auto is_width = [](unsigned size) { return size <= 8 && std::has_single_bit(size); };
  const auto are_below = [](unsigned limit, auto... names) { return ((names < limit) && ...); };
  if (op.code == Code::touch || op.code == Code::spoil) {
    return insist(op.size > 0 && are_below(register_count, op.left, op.right),
                  "an access is valid");
  }
  const bool moves_vector = op.code == Code::load_vector || op.code == Code::store_vector;
  if (op.code < Code::move_vector && !moves_vector && op.code != Code::gather) {
    insist(is_width(op.size), "an integer has 1, 2, 4 or 8 bytes");
    return insist(are_below(register_count, op.target, op.left, op.right), "a register exists");
  }
  vector_step.reach();
  insist(op.size > 0 && op.size <= Vector::kSize, "a vector has 1 to 64 bytes");
  insist(are_below(std::max<unsigned>(kVectorCount, register_count), op.target, op.left, op.right),
         "a vector or a register exists");
  if (moves_vector) insist(op.target < kVectorCount, "a vector exists");
  if (op.code >= Code::move_vector && op.code <= Code::blend) {
    insist(are_below(kVectorCount, op.target, op.left, op.right), "a vector exists");
    insist(op.target != kZeroVector, "the zero vector is not written");
  }
  if (op.code == Code::lanes || op.code == Code::blend || op.code == Code::sign_bits) {
    insist(is_width(op.detail) && op.size % op.detail == 0, "lanes fill their vector");
  }
  if (op.code == Code::shuffle) {
    insist(op.number < block.shuffles.size() &&
               std::ranges::max(block.shuffles[op.number]) <= Shuffle::kZero,
           "a shuffle's places exist");
  }
}

void check_blocks(std::span<const std::uint8_t> code) {
  while (!code.empty()) {
    const Block block = translate(kBase, code);
    const std::size_t size = block.end - block.start;
    insist(size <= std::min(code.size(), Block::kMostBytes), "a block lies within its code");
    insist(!block.ops.empty() && block.ops.back().code == Op::Code::leave_block,
           "a block's last step leaves it");
    for (const Op& op : std::span(block.ops).first(block.ops.size() - 1)) {
      insist(op.offset < size, "a step lies within its block");
      check_step(op, block);
    }
    if (block.exit == Block::Exit::branch) branch_decoded.reach();
    code = code.subspan(std::max<std::size_t>(size, 1));
  }
}

std::uint64_t take_word(fuzz::Input& input) {
  switch (input.below(4)) {
    case 0:
      return kBase + input.below(256) * (kPageSize + 1);
    case 1:
      return input.below(256);
    case 2:
      return -input.below(256);
    default:
      return input.take<std::uint64_t>();
  }
}

void run_once(Explorer& explorer, RepeatingPages& pages, fuzz::Input& input, unsigned turn) {
  pages.missing = input.take<std::uint16_t>() ^ (turn % 2 == 0 ? 0xaaaa : 0x5554);
  pages.leaving = input.below(8) == 7 ? input.take<std::uint16_t>() : 0;
  const std::span changeable = std::span(pages.bytes).subspan(kChain.size());
  changeable[input.below(changeable.size())] ^= input.below(256);
  if (input.below(2) == 1) explorer.doubt_code();
  Request request{.run = static_cast<std::uint32_t>(turn / 3 ^ input.below(256) / 16),
                  .pass = static_cast<std::uint32_t>(turn % 3 ^ input.below(256) / 64),
                  .most_pages = static_cast<std::uint32_t>(1 + input.below(64)),
                  .most_steps = (255 - input.below(256)) * 200};
  request.registers.instruction = kBase + (input.below(2) == 0 ? 0 : input.below(2 * kPageSize));
  request.registers.flags = input.take<std::uint16_t>();
  request.registers.robust_list = take_word(input);
  for (std::uint64_t& word : request.registers.general) word = take_word(input);
  if (const std::size_t choice = input.below(8); choice == 1 || choice == 2) {
    request.registers.instruction = kBase + pages.bytes.size() - kLoop.size();
    request.registers.general[rbp] = choice == 1 ? 0 : kBase + kChain.size();
    request.registers.general[rbx] = request.registers.general[rsp] = kStack;
  }

  std::multiset<PageNumber> named;
  pages.calls = 0;
  if (std::exchange(pages.run, request.run) != request.run || request.pass == 0)
    pages.missed_in_run = 0;
  pages.missed_in_run |= pages.missing | pages.leaving;
  explorer.run(request, [&](const Miss& miss) {
    page_named.reach();
    if (request.pass > 0) link_found.reach();
    insist(RepeatingPages::is_in(pages.missed_in_run, miss.page), "only a missing page is named");
    insist(!named.contains(miss.page) || RepeatingPages::is_in(pages.leaving, miss.page),
           "a page that stays missing is named once in a pass");
    named.insert(miss.page);
  });
  insist(named.size() <= request.most_pages, "a pass names at most most_pages");
  if (named.size() == request.most_pages) pages_limited.reach();
  // A run ends only between blocks, and one block can be full of long strings.
  constexpr std::uint64_t kMostCallsInBlock = Block::kMostBytes * 20;
  insist(pages.calls <= request.most_steps / 100 + kMostCallsInBlock, "most_steps bounds the work");
  if (input.below(4) != 3) {
    const std::size_t count = named.size();
    const std::uint64_t reached = explorer.state().registers[rbx].bits;
    explorer.learn_shortcuts();
    if (explorer.state().registers[rbx].bits != reached) lesson_taken.reach();
    insist(named.size() == count, "a lesson names nothing");
  }
  const State& state = explorer.state();
  const Vector& zeros = state.vectors[kZeroVector];
  insist(state.registers[always_zero].is_known() && state.registers[always_zero].bits == 0 &&
             zeros.known == kAllBits && zeros.bytes == Vector{}.bytes,
         "the zeros stay zeros");
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  // The first half is the memory, and the second the requests.
  RepeatingPages pages;
  pages.bytes.assign(kChain.begin(), kChain.end());
  std::copy_n(data, size / 2, std::back_inserter(pages.bytes));
  check_blocks(pages.bytes);
  pages.bytes.resize(pages.bytes.size() + 64);
  std::ranges::copy(kLoop, std::back_inserter(pages.bytes));
  fuzz::Input input(data + size / 2, size - size / 2);
  Explorer explorer(pages);
  for (unsigned turn = 0; turn < 6; ++turn) run_once(explorer, pages, input, turn);
  return 0;
}
