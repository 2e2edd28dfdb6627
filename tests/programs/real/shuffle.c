// shuffle THREADS ONE_IN: each grows, shrinks and frees hundreds of large blocks with no pause
// between the calls, while most of their pages are far. Linked statically, all of those calls are
// raw. A step is a realloc three times in four, or with ONE_IN, once in so many.

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { kBlocks = 3000, kSize = 160 << 10, kMostThreads = 8 };

static size_t blocks_each;
static int one_in;

static void* shuffle(void* seed_as_pointer) {
  unsigned seed = (unsigned)(size_t)seed_as_pointer;
  char* blocks[kBlocks] = {0};
  for (int round = 0; round < (one_in > 0 ? 2 : 4); ++round) {
    for (size_t at = 0; at < blocks_each; ++at) {
      if (blocks[at] == NULL) blocks[at] = memset(malloc(kSize), at % 127 + 1, kSize);
    }
    if (round == 0) usleep(300000);
    // The allocator reads each block's first page, and a fault there would be a pause.
    for (size_t at = 0; at < blocks_each; ++at) *(volatile char*)blocks[at] = blocks[at][0];
    for (size_t step = 0; step < blocks_each * 2; ++step) {
      char** block = &blocks[rand_r(&seed) % blocks_each];
      if (*block == NULL) continue;
      if (one_in > 0 ? rand_r(&seed) % one_in != 0 : rand_r(&seed) % 4 == 0) {
        free(*block);
        *block = NULL;
      } else {
        *block = realloc(*block, kSize * (1 + rand_r(&seed) % 4));
      }
    }
    for (size_t at = 0; at < blocks_each; ++at) {
      const char* block = blocks[at];
      if (block != NULL && (block[0] != at % 127 + 1 || memcmp(block, block + 1, kSize - 1) != 0))
        abort();
    }
  }
  return NULL;
}

int main(int argc, char** argv) {
  const size_t count = argc > 1 ? strtoul(argv[1], NULL, 10) % kMostThreads : 1;
  one_in = argc > 2 ? atoi(argv[2]) : 0;
  blocks_each = (one_in > 0 ? kBlocks : kBlocks / 5) / count;
  pthread_t threads[kMostThreads];
  for (size_t at = 1; at < count; ++at) pthread_create(&threads[at], NULL, shuffle, (void*)at);
  shuffle(NULL);
  for (size_t at = 1; at < count; ++at) pthread_join(threads[at], NULL);
  puts("passed");
}
