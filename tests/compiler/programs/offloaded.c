// offloaded MEBIBYTES STEP...: fills one large array, and prints the result of each step's loop.
#include <far.h>
#include <fenv.h>
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

typedef uint64_t u64;
typedef struct Node {
  struct Node* next;
  u64 value;
  u64 rest[510];
} Node;
typedef struct {
  uint32_t key;
  float weight;
  u64 payload[3];
} Record;

static u64* words;
static size_t count;
static u64 found[1 << 20];
u64 threshold = UINT64_MAX / 100;

static u64 mix(u64 value) {
  value = (value ^ value >> 31) * 0x9e3779b97f4a7c15;
  return value ^ value >> 29;
}

static u64 digest(const void* start, size_t size) {
  u64 hash = size;
  for (const unsigned char* next = start; size-- > 0;) hash = mix(hash ^ *next++);
  return hash;
}

FAR_OFFLOAD u64 sum(const u64* all, size_t n) {
  u64 total = 0;
  for (size_t i = 0; i < n; ++i) total += all[i]; /* sum */
  return total;
}

FAR_OFFLOAD u64 extremes(const int32_t* all, long n) {
  int32_t least = 5, most = -5;
  uint32_t high = 0, parity = 7, odd = 0;
  for (long i = n - 1; i >= 0; --i) { /* extremes */
    least = all[i] < least ? all[i] : least;
    most = all[i] > most ? all[i] : most;
    high = (all[i] & 0xfff1U) > high ? all[i] & 0xfff1U : high;
    parity ^= all[i];
    if (all[i] & 1) odd += 3;
  }
  return mix(mix(mix(least) ^ most) ^ high) ^ parity ^ (u64)odd << 32;
}

FAR_OFFLOAD u64 dot(const u64* one, const u64* other, size_t n) {
  u64 total = 1;
  for (size_t i = 0; i < n; ++i) total += one[i] * other[i]; /* dot */
  return total;
}

FAR_OFFLOAD double thirds(const uint32_t* all, size_t n) {
  double total = 0;
  for (size_t i = 0; i < n; i += 4) total += all[i] * (1.0 / 3); /* thirds */
  return total;
}

FAR_OFFLOAD size_t filter(const u64* all, size_t n, u64* out) {
  const u64 limit = threshold;
  size_t kept = 0;
  for (size_t i = 0; i < n; ++i) { /* filter */
    if (all[i] < limit) out[kept++] = all[i];
  }
  return kept;
}

FAR_OFFLOAD int positions(const u64* all, int n, u64 limit, int* out) {
  int kept = 2;
  for (int i = 0; i < n; ++i) { /* positions */
    out[kept] = i;
    kept += all[i] < limit;
  }
  return kept;
}

FAR_OFFLOAD Record* records(const Record* next, const Record* end, Record* out) {
  for (; next != end; ++next) { /* records */
    if (next->key % 128 == 3) *out++ = *next;
  }
  return out;
}

FAR_OFFLOAD size_t find(const u64* all, size_t n, u64 wanted) {
  size_t i = 0;
  while (i < n && all[i] != wanted) ++i; /* find */
  return i;
}

FAR_OFFLOAD u64 looked_up(const unsigned char* all, size_t n) {
  static const uint32_t table[8] = {3, 1, 4, 1, 5, 9, 2, 6};
  u64 total = 0;
  for (size_t i = 0; i < n; i += 16) total += table[all[i] % 8]; /* table */
  return total;
}

FAR_OFFLOAD u64 walk(const Node* node) {
  u64 hash = 0;
  for (; node != NULL; node = node->next) { /* walk */
    __builtin_prefetch(node->next);
    hash = hash * 31 + node->value;
  }
  return hash;
}

FAR_OFFLOAD u64 heavy(const u64* all, size_t n) {
  u64 total = 0;
  for (size_t i = 0; i < n; ++i) { /* heavy */
    u64 value = all[i];
#pragma clang loop unroll(full)
    for (int round = 0; round < 64; ++round) value = mix(value);
    total += value;
  }
  return total;
}

FAR_OFFLOAD void refused(u64* all, size_t n) {
  for (size_t i = 0; i < n; ++i) all[i] = all[i] * 3 + 1; /* map */
  for (size_t i = 0; i < n; ++i) {                        /* call */
    if (all[i] == 0) puts("zero");
  }
  for (size_t i = 0; i < n; ++i) ++all[all[i] % n]; /* scatter */
}

__attribute__((noinline)) static u64 weigh(u64 value) { return value % 1000 * 3; }

FAR_OFFLOAD u64 weighed(const u64* all, size_t n) {
  u64 total = 0;
  for (size_t i = 0; i < n; i += 8) total += weigh(all[i]); /* weighed */
  return total;
}

FAR_OFFLOAD u64 rows(const u64* const* starts, size_t height, size_t width) {
  u64 total = 0;
  for (size_t row = 0; row < height; ++row) {
    for (size_t i = 0; i < width; ++i) total += starts[row][i]; /* rows */
  }
  return total;
}

FAR_OFFLOAD size_t first_few(const u64* all, size_t n, u64* out, size_t most) {
  size_t kept = 0;
  for (size_t i = 0; i < n; ++i) { /* first few */
    if (all[i] < threshold) out[kept++] = all[i];
    if (kept == most) break;
  }
  return kept;
}

/* With next = all + 1, each zero is replaced just before it would divide. */
FAR_OFFLOAD u64 divide(const u64* all, u64* next, size_t n) {
  u64 total = 0;
  for (size_t i = 0; i < n; i += 1) { /* divide */
    if (next[i] == 0) next[i] = 1;
    total += UINT64_MAX / all[i];
  }
  return total;
}

FAR_OFFLOAD u64 depth(const Node* node) {
  u64 total = 0;
  for (; node != NULL; node = (Node*)node->rest[0]) total += depth(node->next) + 1; /* depth */
  return total;
}

/* Fast math would turn the two divisions into one. */
FAR_OFFLOAD double ratios(const uint16_t* all, size_t n) {
  double one = 0, other = 0;
  for (size_t i = 0; i < n; i += 16) {
    const float divisor = all[i + 2] | 1;
    one += all[i] / divisor;
    other += all[i + 1] / divisor;
  }
  return one - other;
}

FAR_OFFLOAD u64 descend(const u64* all, size_t n, size_t levels) {
  u64 hash = levels > 0 ? descend(all, n, levels - 1) : 0;
  for (size_t i = 0; i < n; ++i) hash = hash * 31 + all[i];
  return hash;
}

FAR_OFFLOAD double widest(const long double* all, size_t n) {
  double total = 0;
  for (size_t i = 0; i < n; ++i) total += (double)all[i]; /* widest */
  return total;
}

__attribute__((noinline)) u64 unmarked_sum(const u64* all, size_t n) {
  u64 total = 0;
  for (size_t i = 0; i < n; ++i) total += all[i] >> 1; /* unmarked sum */
  return total;
}

__attribute__((noinline)) u64 unmarked_heavy(const u64* all, size_t n) {
  u64 total = 0;
  for (size_t i = 0; i < n; i += 8) { /* unmarked heavy */
    total += mix(mix(mix(mix(mix(mix(mix(mix(all[i]))))))));
  }
  return total;
}

/* Through every node, in an order that no prefetcher follows. */
static Node* link_nodes(Node* last_leads_to) {
  Node* nodes = (Node*)words;
  const size_t total = count * sizeof *words / sizeof *nodes;
  for (size_t i = 0; i < total; ++i) nodes[i].next = &nodes[(i * 4097 + 1001) % total];
  size_t last = 0;
  while ((last * 4097 + 1001) % total != 0) ++last;
  nodes[last].next = last_leads_to;
  return nodes;
}

/* Of the system calls that this process has made. */
static u64 count_reads(void) {
  unsigned long long reads = 0;
  FILE* file = fopen("/proc/self/io", "r");
  if (fscanf(file, "%*s %*u %*s %*u %*s %llu", &reads) != 1) abort();
  fclose(file);
  return reads;
}

static u64 search_briefly(void) {
  const u64 before = count_reads();
  u64 total = 0;
  for (size_t i = 0; i < 1000; ++i) total += find(words + i, count - i, mix(i + 11));
  return count_reads() - before < 10 ? total : 0;
}

static sigjmp_buf way_out;
static void jump_out(int number) { siglongjmp(way_out, number); }

/* Returns how many descriptors that has left open. */
static u64 time_out_often(void) {
  const int lowest = dup(0);
  close(lowest);
  signal(SIGALRM, jump_out);
  for (volatile int round = 0; round < 8; ++round) {
    if (sigsetjmp(way_out, 1) != 0) continue;
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 3000}, NULL);
    for (;;) *(volatile u64*)found = sum(words, count);
  }
  return dup(0) - lowest;
}

static u64 take(const char* step) {
  static Node outside = {.value = 77};
  static Node* list;
#define IS(name) (strcmp(step, name) == 0)
  if (IS("sum")) return sum(words, count);
  if (IS("odd-sum")) return sum((const u64*)((char*)words + 4091), count - 1000);
  if (IS("extremes")) return extremes((const int32_t*)words, (long)count * 2);
  if (IS("dot")) return dot(words, words + count / 2 + 3, count / 2 - 3);
  if (IS("round-up")) return fesetround(FE_UPWARD);
  if (IS("thirds"))
    return digest(&(double){thirds((const uint32_t*)words, count * 2)}, sizeof(double));
  if (IS("ratios"))
    return digest(&(double){ratios((const uint16_t*)words, count * 4)}, sizeof(double));
  if (IS("descend")) return descend(words, count >> 20, 50000);
  if (IS("short-searches")) return search_briefly();
  if (IS("timeouts")) return time_out_often();
  if (IS("filter")) return digest(found, filter(words, count, found) * sizeof *found);
  if (IS("positions"))
    return digest(found, (positions(words, (int)count, threshold, (int*)found) + 1) * sizeof(int));
  if (IS("records")) {
    const Record* all = (const Record*)words;
    return digest(found, (char*)records(all, all + count / 4, (Record*)found) - (char*)found);
  }
  if (IS("in-place"))
    return digest(words, filter(words, count / 8 * 7, words + count / 2) * sizeof *words) +
           sum(words, count);
  if (IS("keep-most")) {
    threshold = UINT64_MAX / 10 * 9;
    u64* out =
        mmap(NULL, count * sizeof *out, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    return digest(out, filter(words, count, out) * sizeof *out);
  }
  if (IS("find")) return find(words, SIZE_MAX / 16, mix(count / 3 * 2 + 1));
  if (IS("table")) return looked_up((const unsigned char*)words, count * sizeof *words);
  if (IS("weighed")) return weighed(words, count);
  if (IS("rows")) return rows((const u64*[]){words, words + count / 2}, 2, count / 2);
  if (IS("first-few"))
    return digest(found, first_few(words, count, found, count / 120) * sizeof *found);
  if (IS("divide")) {
    words[1000] = 0;
    return divide(words, words + 1, count - 1);
  }
  if (IS("guard")) {
    return mmap(words + count / 2, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1,
                0) == MAP_FAILED;
  }
  if (IS("heavy")) return heavy(words, count);
  if (IS("unmarked")) return unmarked_sum(words, count) + unmarked_heavy(words, count);
  if (IS("link") || IS("link-out"))
    return (list = link_nodes(IS("link") ? NULL : &outside)) != NULL;
  if (IS("walk")) return walk(list);
  if (IS("touch")) {
    for (size_t i = 5; i < count; i += 512 * 23) words[i] += i;
    return 0;
  }
  if (IS("discard"))
    return madvise((void*)((uintptr_t)(words + count / 4) & -4096), 6 << 20, MADV_DONTNEED);
  if (IS("protect"))
    return mprotect((void*)((uintptr_t)(words + count / 2) & -4096), 4096, PROT_NONE);
  if (IS("fork")) {
    int status = 0;
    if (fork() == 0) return 0;
    wait(&status);
    exit(status != 0);
  }
  if (IS("pause")) return getchar();
  abort();
}

int main(int argc, char** argv) {
  count = (strtoul(argv[1], NULL, 10) << 20) / sizeof *words;
  words = aligned_alloc(4096, count * sizeof *words);
  for (size_t i = 0; i < count; ++i) words[i] = mix(i + 1);
  for (int index = 2; index < argc; ++index) {
    printf("%s ", argv[index]);
    if (strcmp(argv[index], "pause") == 0 || strcmp(argv[index], "fork") == 0) puts("");
    fflush(stdout);
    printf("%llx\n", (unsigned long long)take(argv[index]));
    fflush(stdout);
  }
}
