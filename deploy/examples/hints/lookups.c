/* Sums scattered rows of a table, and asks for each batch of rows while it reads the one before. */
#include <far.h>
#include <inttypes.h>
#include <stdio.h>

enum { kRows = 1 << 18, kRowWords = 32, kBatch = 256, kBatches = 64 };

struct row {
  uint64_t words[kRowWords];
};

static size_t key_of(size_t batch, size_t index) {
  const uint64_t number = batch * kBatch + index;
  return (size_t)(number * number * 2654435761U >> 8) % kRows;
}

static void ask_for(const struct row* table, size_t batch) {
  const void* rows[kBatch];
  for (size_t index = 0; index < kBatch; ++index) rows[index] = &table[key_of(batch, index)];
  far_prefetch_batch(rows, kBatch, sizeof *table);
}

int main(void) {
  const far_section_t section = far_section("table");
  struct row* table = far_alloc(section, kRows * sizeof *table, 0);
  if (table == NULL) {
    perror("far_alloc");
    return 1;
  }
  for (size_t key = 0; key < kRows; ++key) table[key].words[0] = key;

  far_phase("lookups");
  uint64_t sum = 0;
  for (size_t batch = 0; batch < kBatches; ++batch) {
    if (batch + 1 < kBatches) ask_for(table, batch + 1);
    for (size_t index = 0; index < kBatch; ++index) sum += table[key_of(batch, index)].words[0];
  }
  printf("%" PRIu64 "\n", sum);
  far_free(table);
  return 0;
}
