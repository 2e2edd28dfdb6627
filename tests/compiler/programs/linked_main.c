/* gcc compiles this. One staged loop calls, through it, a staged loop of another object. */
#include "support.h"

typedef uint64_t Loop(uint32_t* slots, const uint32_t* keys, size_t count, void (*callee)(void));
Loop outer, inner;

enum { SIZE = 6 * MIB, COUNT = 3000 };
static uint32_t* table;
static uint32_t* keys;

static void nothing(void) {}

static void call_inner(void) { table[0] += inner(table, keys + 500, COUNT - 500, nothing); }

int main(void) {
  table = random_pages(SIZE, 1);
  keys = random_keys(COUNT, SIZE / sizeof *table, 2);
  send_away(table, SIZE);
  report("outer", outer(table, keys, COUNT, call_inner), table, SIZE);
}
