/* Loops that want other lines than the shortest: whole rows, or with -DMANY five elements at once.
 */
#include <stdio.h>

#include "support.h"

enum { SIZE = 16 * MIB, COUNT = 10000, WIDTH = 64, ROWS = SIZE / WIDTH / 4 };

typedef uint32_t Row[WIDTH];

__attribute__((noinline)) uint32_t sum_of(const Row* rows, const uint32_t* keys, size_t count) {
  uint32_t sum = 0;
  for (size_t i = 0; i < count; ++i) {
#ifdef MANY
    for (size_t next = 0; next < 5; ++next) sum += rows[(keys[i] + next * 77) % ROWS][0];
#else
    for (size_t column = 0; column < WIDTH; ++column) sum = sum * 3 + rows[keys[i]][column];
#endif
  }
  return sum;
}

int main(void) {
  Row* rows = random_pages(SIZE, 1);
  const uint32_t* keys = random_keys(COUNT, ROWS, 2);
  send_away(rows, SIZE);
  printf("sum %x\n", sum_of(rows, keys, COUNT));
  return 0;
}
