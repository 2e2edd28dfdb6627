#pragma once

#include <cstdint>
#include <vector>

#include "runahead/machine/state.h"

namespace far::runahead {

struct Machine;
enum class Halt : std::uint8_t;

/// One step of an instruction. Unless its code says otherwise, it computes `target` from `left` and
/// from `right` plus `number`, in `size` bytes.
struct Op {
  enum class Code : std::uint8_t {
    /// The last of each block.
    leave_block,

    // These use the address `left` + (`right` << `detail`) + `number`.
    address,
    /// Fills the rest of `target` with zeros.
    load,
    store,
    /// Asks for the memory, and for `spoil` makes it unknown.
    touch,
    spoil,
    load_vector,
    store_vector,
    /// `right` is a vector of indexes with lanes of `target` bytes. It only asks.
    gather,

    push,
    pop,
    move,
    /// From `detail` bytes.
    zero_extend,
    sign_extend,
    add,
    subtract,
    /// Adds, and leaves the carry flag alone.
    count,
    add_with_carry,
    subtract_with_borrow,
    bit_and,
    bit_or,
    bit_xor,
    shift_left,
    shift_right,
    shift_signed,
    rotate_left,
    rotate_right,
    /// Shifts `target` by `right`, and fills from `left`.
    funnel_left,
    funnel_right,
    multiply,
    high_product,
    high_signed_product,
    /// Divides `target`:`left` by `right`, and leaves the remainder and the quotient in them.
    divide,
    divide_signed,
    swap_bytes,
    crc32,
    count_ones,
    leading_zeros,
    trailing_zeros,
    /// As bsr and bsf, which do not change `target` for zero.
    highest_bit,
    lowest_bit,
    test_bit,
    keep_low_bits,
    /// As kortest.
    test_masks,
    // `detail` is the condition.
    set_if,
    select_if,
    forget,
    /// Those in `number`.
    forget_flags,
    /// As movs and stos. `left` is the register that counts, or always_zero for one element.
    copy_string,
    fill_string,

    // In the rest, the registers are vectors, with lanes of `detail` bytes.
    move_vector,
    /// `number` is the place of its Shuffle in the block.
    shuffle,
    /// `number` is a LaneOp, and above its lowest byte the immediate.
    lanes,
    /// Takes `left`'s lanes where the integer register `number` has a bit, and otherwise `right`'s.
    blend,
    clear_upper_halves,
    forget_vector,
    /// From the integer register `left`.
    to_vector,
    // These set flags, or the integer register `target`.
    from_vector,
    sign_bits,
    test_vectors,
    compare_floats,
  };

  enum class LaneOp : std::uint8_t {
    bit_and,
    bit_and_not,
    bit_or,
    bit_xor,
    /// As vpternlog, with `target` for the first source.
    truth_table,
    add,
    subtract,
    multiply,
    multiply_halves,
    least,
    greatest,
    shift_left,
    shift_right,
    /// By the immediate, as in vpcmp.
    compare,
    compare_signed,
    /// Whether the lanes share a bit, or with an immediate of 1 whether they do not.
    overlap,
    pick_bytes,
  };

  Code code{};
  std::uint8_t size = 8;
  std::uint8_t target = discarded;
  std::uint8_t left = always_zero;
  std::uint8_t right = always_zero;
  std::uint8_t detail = 0;
  bool sets_flags : 1 = false;
  /// As SSE does, where AVX clears the rest of a vector.
  bool keeps_upper : 1 = false;
  /// Where its instruction starts in the block.
  std::uint8_t offset = 0;
  std::uint64_t number = 0;
  /// Runs it and those after it. See link().
  Halt (*run)(const Op*, State&, Machine&) = nullptr;
};

/// For each byte of the result, a byte of `left`, or from Vector::kSize on of `right`, or a zero.
struct Shuffle : std::array<std::uint8_t, Vector::kSize> {
  static constexpr std::uint8_t kRight = Vector::kSize;
  static constexpr std::uint8_t kZero = 2 * Vector::kSize;
};

/// Instructions that run one after another, up to a jump.
struct Block {
  static constexpr std::size_t kMostBytes = 255;

  enum class Exit : std::uint8_t {
    /// To `target`.
    jump,
    /// To `target` if `condition` is met, and otherwise to `end`.
    branch,
    // To the register `destination`.
    indirect_jump,
    indirect_call,
    function_return,
    /// At a system call, a trap or a wait for another thread.
    stop,
  };

  std::uint64_t start = 0;
  std::uint64_t end = 0;
  std::uint64_t target = 0;
  Exit exit = Exit::stop;
  /// It has pushed `end`, and its exit goes to a function.
  bool calls = false;
  /// Its `stop` is a system call, after which the thread goes on at `end`.
  bool calls_kernel = false;
  std::uint8_t condition = 0;
  std::vector<Op> ops;
  std::vector<Shuffle> shuffles;
};

}  // namespace far::runahead
