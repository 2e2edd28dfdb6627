/* The part of linked_main.c's program that far-cc compiles, twice over and under two names. */
#include "support.h"

uint64_t NAME(uint32_t* slots, const uint32_t* keys, size_t count, void (*callee)(void)) {
  uint64_t sum = 0;
  for (size_t i = 0; i < count; ++i) {
    sum += slots[keys[i]] += i;
    if (i == 1700) callee();
  }
  return sum;
}
