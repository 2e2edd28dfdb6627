#include "support.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static void fail(const char* what) {
  perror(what);
  exit(1);
}

uint64_t mix(uint64_t value) {
  value = (value + 1) * 0x9e3779b97f4a7c15;
  value = (value ^ value >> 32) * 0xbf58476d1ce4e5b9;
  return value ^ value >> 29;
}

static void* map(size_t size) {
  void* start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) fail("mmap");
  return start;
}

void* random_pages(size_t size, uint64_t seed) {
  char* start = map(size);
  digest_and_reset(start, size, seed);
  return start;
}

uint32_t* random_keys(size_t count, uint32_t limit, uint64_t seed) {
  uint32_t* keys = map(count * sizeof *keys);
  for (size_t at = 0; at < count; ++at) {
    const uint64_t dice = mix(seed << 32 ^ at);
    /* From the very next iteration to beyond a strip. */
    const size_t back = 1 + (dice >> 8) % (1U << (dice >> 4) % 12);
    const int repeats = back <= at && dice % 4 < 2;
    keys[at] = (repeats ? keys[at - back] + dice % 4 : dice >> 24) % limit;
  }
  return keys;
}

static size_t local_pages(char* first, size_t pages) {
  unsigned char is_local[pages];
  if (mincore(first, pages * PAGE, is_local) != 0) fail("mincore");
  size_t count = 0;
  for (size_t page = 0; page < pages; ++page) count += is_local[page] & 1;
  return count;
}

void send_away(const void* start, size_t size) {
  const size_t skipped = -(uintptr_t)start % PAGE;
  if (!getenv("SEND_AWAY") || size < skipped + PAGE) return;
  char* first = (char*)start + skipped;
  const size_t pages = (size - skipped) / PAGE;
  /* far takes this as a hint, and a prefetch that was under way may bring pages back. */
  for (unsigned turn = 0; local_pages(first, pages) > pages / 32; ++turn) {
    if (turn % 32 == 0) madvise(first, pages * PAGE, MADV_PAGEOUT);
    usleep(500);
  }
}

static uint64_t absorb(uint64_t sum, uint64_t word) {
  sum = (sum ^ word) * 0x9e3779b97f4a7c15;
  return sum ^ sum >> 32;
}

uint64_t digest(const void* start, size_t size) {
  const unsigned char* bytes = start;
  uint64_t sum = size;
  size_t at = 0;
  for (uint64_t word; at + sizeof word <= size; at += sizeof word) {
    memcpy(&word, bytes + at, sizeof word);
    sum = absorb(sum, word);
  }
  for (; at < size; ++at) sum = absorb(sum, bytes[at]);
  return sum;
}

void report(const char* name, uint64_t result, const void* start, size_t size) {
  printf("%s %016" PRIx64 " %016" PRIx64 "\n", name, result, digest(start, size));
  fflush(stdout);
}

uint64_t digest_and_reset(void* start, size_t size, uint64_t seed) {
  char* bytes = start;
  uint64_t sum = size;
  for (uint64_t at = 0, word; at < size; at += sizeof word) {
    const uint64_t first = mix(seed << 32 ^ at);
    memcpy(&word, bytes + at, sizeof word);
    sum = absorb(sum, word);
    /* Unchanged pages stay clean, and need not be stored again. */
    if (word != first) memcpy(bytes + at, &first, sizeof first);
  }
  return sum;
}

uint64_t peek(const void* byte) { return *(const unsigned char*)byte; }

uint64_t poke(void* byte, uint64_t value) {
  const uint64_t old = peek(byte);
  *(unsigned char*)byte = old * 3 + value;
  return old;
}

static char* remembered;

void remember(void* start) { remembered = start; }

uint64_t poke_remembered(size_t offset, uint64_t value) { return poke(remembered + offset, value); }
