/* One loop for each thing that far-cc does or declines. The tests find a loop by the name in its
 * comment. `steps NAME` sends the table away and runs that loop, and fetches nothing else. */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "support.h"

#define OPAQUE __attribute__((noinline))

enum { SIZE = 32 * MIB, COUNT = 30000, THREADS = 4 };

struct node {
  uint64_t id, weight, rest[14];
};
struct record {
  uint64_t key, unused[5], price, rest[57];
};

OPAQUE uint64_t indexed(const struct node* nodes, const uint32_t* keys, size_t count) {
  uint64_t sum = 0;
  for (size_t i = 0; i < count; ++i) sum += nodes[keys[i]].weight; /* indexed */
  return sum;
}

OPAQUE uint64_t two_levels(const struct node* nodes, const uint32_t* keys, size_t count) {
  uint64_t sum = 0;
  for (size_t i = 0; i < count; ++i) { /* two_levels */
    sum += nodes[nodes[keys[i]].id % (SIZE / sizeof *nodes)].weight;
  }
  return sum;
}

OPAQUE uint64_t fused(const struct node* nodes, const uint32_t* keys, size_t count) {
  uint64_t sum = 0, product = 1;
  for (size_t i = 0; i < count; ++i) sum += nodes[keys[i]].weight;
  for (size_t i = 0; i < count; ++i) product *= nodes[keys[i]].id | 1; /* fused */
  return sum ^ product;
}

OPAQUE uint64_t dependent(struct node* nodes, const uint32_t* keys, size_t count) {
  uint64_t sum = 0;
  for (size_t i = 0; i < count; ++i) nodes[keys[i]].weight += i;
  for (size_t i = 0; i < count; ++i) sum += nodes[keys[i]].weight; /* dependent */
  return sum;
}

OPAQUE void blind(struct node* nodes, const uint32_t* keys, size_t count) {
  for (size_t i = 0; i < count; ++i) nodes[keys[i]].weight = i; /* blind */
}

OPAQUE uint64_t fields(const struct record* records, size_t count) {
  uint64_t sum = 0;
  for (size_t i = 0; i < count; ++i) sum += records[i].key ^ records[i].price; /* fields */
  return sum;
}

OPAQUE void overwritten(uint64_t* words, size_t count) {
  for (size_t i = 0; i < count; ++i) words[i] = i * i + 1; /* overwritten */
}

OPAQUE void shifted(uint64_t* words, const uint64_t* from, size_t count) {
  for (size_t i = 0; i < count; ++i) words[i] = from[i] + 1; /* shifted */
}

OPAQUE void filled(void* start, size_t size) { memset(start, 7, size); }

OPAQUE void copied(void* to, const void* from, size_t size) { memmove(to, from, size); }

OPAQUE uint64_t scanned(const uint64_t* words, size_t count) {
  uint64_t sum = 0;
  for (size_t i = 0; i < count; ++i) sum += words[i]; /* scanned */
  return sum;
}

OPAQUE void atomic(struct node* nodes, const uint32_t* keys, size_t count) {
  for (size_t i = 0; i < count; ++i) __sync_fetch_and_add(&nodes[keys[i]].weight, 1); /* atomic */
}

OPAQUE uint64_t changing(const volatile struct node* nodes, const uint32_t* keys, size_t count) {
  uint64_t sum = 0;
  for (size_t i = 0; i < count; ++i) { /* volatile */
    sum += nodes[keys[i]].weight + keys[keys[i] % count];
  }
  return sum;
}

OPAQUE uint64_t calling(const struct node* nodes, const uint32_t* keys, size_t count) {
  uint64_t sum = 0;
  for (size_t i = 0; i < count; ++i) sum += mix(nodes[keys[i]].weight); /* calling */
  return sum;
}

OPAQUE uint64_t chase(const struct node* nodes, size_t count) {
  uint64_t at = 0;
  for (size_t i = 0; i < count; ++i) at = (nodes[at].id + i) % (SIZE / sizeof *nodes); /* chase */
  return at;
}

OPAQUE double rounded(const double* values, const uint32_t* keys, size_t count) {
  double sum = 0;
  for (size_t i = 0; i < count; ++i) sum += values[keys[i]] * (double)i; /* rounded */
  return sum;
}

OPAQUE float rounded_rows(const float* values, const uint32_t* keys, size_t count, size_t width) {
  float sum = 0;
  for (size_t i = 0; i < count; ++i) { /* rounded_rows */
    for (size_t column = 0; column < width; ++column) sum += values[keys[i] * width + column];
  }
  return sum;
}

OPAQUE uint64_t caller(const struct node* nodes, const uint32_t* keys) {
  return indexed(nodes, keys, COUNT) + 1;
}

static void* table;
static uint32_t* keys;

static void* share_of_thread(void* number) {
  const size_t each = COUNT / THREADS;
  return (void*)indexed(table, keys + (size_t)number * each, each);
}

static uint64_t in_threads(void) {
  pthread_t threads[THREADS];
  uint64_t sum = 0;
  for (size_t at = 0; at < THREADS; ++at)
    pthread_create(&threads[at], NULL, share_of_thread, (void*)at);
  for (size_t at = 0; at < THREADS; ++at) {
    void* part = NULL;
    pthread_join(threads[at], &part);
    sum += (uint64_t)part;
  }
  return sum;
}

/* Many lookups in a part that is local, and then some in all of it. */
static uint64_t local_then_far(void) {
  uint32_t* near = random_keys(COUNT, 1024, 3);
  uint64_t sum = digest(table, 1024 * sizeof(struct node));
  for (int round = 0; round < 30; ++round) sum += indexed(table, near, COUNT - round);
  return sum + indexed(table, keys, 400);
}

static void deny_safe_reads(void) {
  struct sock_filter filter[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, filter}) != 0) exit(1);
}

static uint64_t fields_again(void) {
  uint64_t sum = 0;
  for (int pass = 0; pass < 8; ++pass) sum += fields(table, SIZE / sizeof(struct record) - pass);
  return sum;
}

static uint64_t run(const char* name) {
  const size_t words = SIZE / sizeof(uint64_t);
  if (strcmp(name, "indexed") == 0) return caller(table, keys);
  if (strcmp(name, "two_levels") == 0) return two_levels(table, keys, COUNT);
  if (strcmp(name, "fused") == 0) return fused(table, keys, COUNT);
  if (strcmp(name, "dependent") == 0) return dependent(table, keys, COUNT);
  if (strcmp(name, "fields") == 0) return fields(table, SIZE / sizeof(struct record));
  if (strcmp(name, "scanned") == 0) return scanned(table, words);
  if (strcmp(name, "volatile") == 0) return changing(table, keys, 1000);
  if (strcmp(name, "threads") == 0) return in_threads();
  if (strcmp(name, "local_then_far") == 0) return local_then_far();
  if (strcmp(name, "fields_again") == 0) return fields_again();
  if (strcmp(name, "denied") == 0) return deny_safe_reads(), indexed(table, keys, 2000);
  if (strcmp(name, "filled") == 0) filled(table, SIZE);
  if (strcmp(name, "copied") == 0) copied(table, (char*)table + SIZE / 2, SIZE / 2);
  if (strcmp(name, "moved") == 0) copied(table, (char*)table + 5000, SIZE - 5000);
  if (strcmp(name, "blind") == 0) blind(table, keys, COUNT);
  if (strcmp(name, "overwritten") == 0) overwritten(table, words);
  if (strcmp(name, "shifted") == 0) shifted(table, (uint64_t*)table + 600, words - 600);
  if (strcmp(name, "atomic") == 0) atomic(table, keys, 1000);
  return digest((struct node*)table + keys[0], sizeof(struct node));
}

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  table = random_pages(SIZE, 1);
  keys = malloc(COUNT * sizeof *keys);
  for (size_t at = 0; at < COUNT; ++at) keys[at] = mix(at) % (SIZE / sizeof(struct node));
  send_away(table, SIZE);
  printf("%s %llx\n", argv[1], (unsigned long long)run(argv[1]));
  return 0;
}
