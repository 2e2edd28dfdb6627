/* Loops that go wrong if they are run too far ahead, or their stores held back too long.
 * The argument names one case. */
#define _GNU_SOURCE
#include <fenv.h>
#include <poll.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support.h"

/* These are not static either, so that each stays a loop over unknown pointers. */
#define OPAQUE __attribute__((noinline))

enum { SIZE = 6 * MIB, SLOTS = SIZE / 4, PAGE_SLOTS = PAGE / 4, COUNT = 3 * PAGE_SLOTS };
static const uint32_t END = UINT32_MAX;

uint32_t* table;
uint32_t* keys;

OPAQUE uint64_t update(uint32_t* slots, const uint32_t* at, size_t count) {
  uint64_t sum = 0;
  for (size_t i = 0; i < count; ++i) sum += slots[at[i]] += i;
  return sum;
}

OPAQUE uint64_t update_until_end(uint32_t* slots, const uint32_t* at) {
  uint64_t sum = 0;
  for (; *at != END; ++at) sum += slots[*at] += 3;
  return sum;
}

/* Only the far data says where this ends. */
OPAQUE uint64_t update_until_found(uint32_t* slots, const uint32_t* at, uint32_t wanted) {
  size_t i = 0;
  for (; slots[at[i]] != wanted; ++i) slots[at[i]] |= 1;
  return i;
}

static uint64_t run_to_edge(void) {
  keys[COUNT - 1] = END;
  send_away(table, SIZE);
  const uint64_t sum = update_until_end(table, keys);
  keys[COUNT - 1] = SLOTS - 1;
  table[SLOTS - 1] = 42;
  send_away(table, SIZE);
  return sum + update_until_found(table, keys, 42);
}

static uint64_t protected_edge(void) {
  mprotect(keys + COUNT, PAGE, PROT_NONE);
  mprotect(table + SLOTS, PAGE, PROT_NONE);
  return run_to_edge();
}

static uint64_t unmapped_edge(void) {
  munmap(keys + COUNT, PAGE);
  munmap(table + SLOTS, PAGE);
  return run_to_edge();
}

/* Each guard is a far slot, so that it is not known until its line has come. */
OPAQUE int make_guard(size_t i) {
  const int is_open = keys[i] % 3 != 0;
  table[keys[i]] = table[keys[i]] << 1 | is_open;
  return is_open;
}

OPAQUE uint64_t follow_guarded(uint32_t* slots, const uint32_t* at, const int64_t* wild,
                               uint32_t* const* pointers) {
  uint64_t sum = 0;
  for (size_t i = 0; i < COUNT; ++i) {
    if (slots[at[i]] & 1) {
      sum += slots[wild[i]] += 2;
      sum += *pointers[i] += 2;
    }
  }
  return sum;
}

static uint64_t wild_indexes(void) {
  static int64_t wild[COUNT];
  static uint32_t* pointers[COUNT];
  mprotect(table + SLOTS, PAGE, PROT_NONE);
  const uintptr_t bad[] = {0, 8, -1, -64, 1UL << 47, 1UL << 63, (uintptr_t)(table + SLOTS)};
  for (size_t i = 0; i < COUNT; ++i) {
    const int is_open = make_guard(i);
    wild[i] = is_open ? (int64_t)(mix(i) % SLOTS) : (int64_t)mix(i) >> i % 44;
    pointers[i] = is_open ? table + mix(~i) % SLOTS : (uint32_t*)bad[i % 7];
  }
  send_away(table, SIZE);
  return follow_guarded(table, keys, wild, pointers);
}

OPAQUE uint64_t divide_guarded(uint32_t* slots, const uint32_t* at, const int* above,
                               const int* below) {
  uint64_t sum = 0;
  for (size_t i = 0; i < COUNT; ++i) {
    if (slots[at[i]] & 1) sum += slots[above[i] / below[i] + at[i] % below[i]] += 2;
  }
  return sum;
}

static uint64_t zero_divisors(void) {
  static int above[COUNT], below[COUNT];
  for (size_t i = 0; i < COUNT; ++i) {
    const int is_open = make_guard(i);
    /* INT32_MIN / -1 traps too. */
    above[i] = is_open ? (int)(mix(i) % (SLOTS - 8)) : INT32_MIN;
    below[i] = is_open ? (int)(1 + i % 3) : -(int)(i % 2);
  }
  send_away(table, SIZE);
  return divide_guarded(table, keys, above, below);
}

OPAQUE uint64_t scale_guarded(uint32_t* slots, const uint32_t* at, const double* below) {
  uint64_t sum = 0;
  for (size_t i = 0; i < COUNT; ++i) {
    if (slots[at[i]] & 1) sum += slots[(int)(at[i] / below[i]) / 2] += 2;
  }
  return sum;
}

static uint64_t float_traps(void) {
  static double below[COUNT];
  for (size_t i = 0; i < COUNT; ++i) below[i] = make_guard(i) ? 0.75 : i % 2 * 1e-305;
  send_away(table, SIZE);
  const int traps = FE_DIVBYZERO | FE_INVALID | FE_OVERFLOW;
  feclearexcept(FE_ALL_EXCEPT);
  uint64_t sum = scale_guarded(table, keys, below);
  sum += fetestexcept(traps);
  send_away(table, SIZE);
  feenableexcept(traps);
  sum += scale_guarded(table, keys, below);
  return sum + fegetexcept();
}

static atomic_int is_done;

static void* map_and_unmap(void* start) {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE;
  while (!is_done) {
    munmap(start, MIB);
    usleep(200);
    /* If another mapping has taken the hole, it is not ours to unmap. */
    if (mmap(start, MIB, PROT_READ | PROT_WRITE, flags, -1, 0) != start) break;
    memset(start, 1, MIB);
    madvise(start, MIB, MADV_PAGEOUT);
    usleep(2000);
  }
  return NULL;
}

/* The keys after the last one that is used point into memory that comes and goes. */
static uint64_t unmapped_meanwhile(void) {
  enum { USED = COUNT / 2 };
  for (size_t i = USED; i < COUNT; ++i) keys[i] = SLOTS + keys[i] % (MIB / 4);
  keys[USED] = SLOTS - 1;
  table[SLOTS - 1] = 42;
  pthread_t thread;
  pthread_create(&thread, NULL, map_and_unmap, table + SLOTS);
  uint64_t sum = 0;
  for (int round = 0; round < 4; ++round) {
    send_away(table, SIZE);
    sum += update_until_found(table, keys, 42);
  }
  is_done = 1;
  pthread_join(thread, NULL);
  return sum;
}

static uint32_t* locked_page;
static volatile sig_atomic_t signals;

/* Exactly one iteration, late in the loop, uses the page. */
static void lock_page(void) {
  locked_page = table + SLOTS - PAGE_SLOTS;
  for (size_t i = 0; i < COUNT; ++i) keys[i] %= SLOTS - PAGE_SLOTS;
  keys[COUNT - 500] = SLOTS - 7;
  send_away(table, SIZE);
  send_away(locked_page, PAGE);
  mprotect(locked_page, PAGE, PROT_READ);
  setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
}

static uint64_t read_only(void) {
  lock_page();
  return update(table, keys, COUNT);
}

OPAQUE void set_bits(uint32_t* slots, const uint32_t* at, uint32_t bits) {
  for (size_t i = 0; i < COUNT; ++i) slots[at[i]] |= bits;
}

/* A store faults even if it changes no byte. */
static uint64_t read_only_unchanged(void) {
  table[SLOTS - 7] = 1;
  lock_page();
  set_bits(table, keys, 1);
  return 0;
}

static void unlock_page(int number, siginfo_t* info, void* context) {
  if ((uintptr_t)info->si_addr - (uintptr_t)locked_page >= PAGE) _exit(3);
  mprotect(locked_page, PAGE, PROT_READ | PROT_WRITE);
  ++signals;
}

static uint64_t unprotecting_handler(void) {
  sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = unlock_page, .sa_flags = SA_SIGINFO}, 0);
  lock_page();
  const uint64_t sum = update(table, keys, COUNT);
  return sum * 16 + signals;
}

OPAQUE uint64_t update_and_call(uint32_t* slots, const uint32_t* at, void (*callee)(void)) {
  uint64_t sum = 0;
  for (size_t i = 0; i < COUNT; ++i) {
    sum += slots[at[i]] += i;
    if (i % 2000 == 1700) callee();
  }
  return sum;
}

static jmp_buf landing;

static void jump(void) { longjmp(landing, 1); }

/* The loop that follows shows whether the abandoned one left anything behind. */
static uint64_t long_jump(void) {
  send_away(table, SIZE);
  if (!setjmp(landing)) update_and_call(table, keys, jump);
  report("after_jump", 0, table, SIZE);
  sigset_t blocked;
  sigprocmask(SIG_BLOCK, NULL, &blocked);
  send_away(table, SIZE);
  return update(table, keys, COUNT) + sigismember(&blocked, SIGALRM);
}

static void split(void) {
  const pid_t child = fork();
  int status = 0;
  if (child != 0 && (waitpid(child, &status, 0) != child || status != 0)) exit(4);
}

/* The child finishes the loop and reports, and then the parent does. */
static uint64_t forking_callee(void) {
  send_away(table, SIZE);
  return update_and_call(table, keys, split);
}

static void update_again(void) { update(table, keys + 100, 1500); }

static uint64_t staged_callee(void) {
  send_away(table, SIZE);
  return update_and_call(table, keys, update_again);
}

uint32_t progress;
static volatile uint32_t current_mark;
static volatile sig_atomic_t violations;

/* The two stores may alias, so Clang keeps their order. */
OPAQUE void mark_in_order(uint32_t* slots, const uint32_t* at, uint32_t* done, uint32_t mark) {
  for (uint32_t i = 0; i < COUNT; ++i) {
    slots[at[i]] = (slots[at[i]] & 0xffff0000) | mark;
    *done = i + 1;
  }
}

/* One shot at a time, so that a slow handler cannot starve the loop. */
static void set_timer(void) {
  setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 500}, NULL);
}

static void check_marks(int number) {
  const uint32_t done = progress;
  if (done > 0) violations += (table[keys[done - 1]] & 0xffff) != current_mark;
  signals += done > 0;
  set_timer();
}

static uint64_t timer(void) {
  signal(SIGALRM, check_marks);
  set_timer();
  while (signals < 4 || current_mark < 2) {
    *(volatile uint32_t*)&progress = 0;
    send_away(table, SIZE);
    mark_in_order(table, keys, &progress, ++current_mark);
  }
  signal(SIGALRM, SIG_IGN);
  /* The number of rounds varies, and must not show. */
  mark_in_order(table, keys, &progress, 1);
  return violations;
}

static uint64_t plain(void) {
  send_away(table, SIZE);
  return update(table, keys, COUNT);
}

/* Loops until its input ends, and echoes that between rounds. Then says how many there were. */
static uint64_t endless(void) {
  const char* given = getenv("ROUNDS");
  uint64_t sum = 0;
  int rounds = 0;
  for (char letter; !given || rounds < atoi(given); ++rounds) {
    if (!given && poll(&(struct pollfd){.events = POLLIN}, 1, 0) == 1 &&
        (read(0, &letter, 1) != 1 || write(1, &letter, 1) != 1)) {
      break;
    }
    /* The keys move on, so that their slots are far without a pause to send them away. */
    for (size_t i = 0; i < COUNT; ++i) keys[i] = (keys[i] * 5 + 77777) % SLOTS;
    sum += update(table, keys, COUNT);
  }
  printf("%d\n", rounds);
  return sum;
}

static volatile uint64_t saved;

static void save_and_unlock(int number) {
  saved = digest(table, SIZE);
  mprotect(table, SIZE, PROT_READ | PROT_WRITE);
}

OPAQUE void fill(void* start, size_t size) { memset(start, 7, size); }

static uint64_t saved_before_overwrite(void) {
  signal(SIGSEGV, save_and_unlock);
  send_away(table, SIZE);
  mprotect(table, SIZE, PROT_READ);
  fill(table, SIZE);
  return saved;
}

/* A store may give allocated memory another type, so these may be one array. */
OPAQUE void convert(float* out, const int32_t* in, size_t count) {
  for (size_t i = 0; i < count; ++i) out[i] = (float)in[i] * 0.5F;
}

static uint64_t converted_in_place(void) {
  send_away(table, SIZE);
  convert((float*)table, (const int32_t*)table, SLOTS);
  return 0;
}

OPAQUE uint64_t read_then_reuse(const uint32_t* in, float* out, const uint32_t* at, size_t count) {
  uint64_t sum = 0;
  for (size_t i = 0; i < count; ++i) sum += in[at[i]];
  for (size_t i = 0; i < count; ++i) out[at[i]] = 1;
  return sum;
}

static uint64_t reused_as_another_type(void) {
  send_away(table, SIZE);
  return read_then_reuse(table, (float*)table, keys, COUNT);
}

/* The scout cannot make this call, so it would guess the same way for ever. */
__attribute__((const)) uint64_t mix(uint64_t value);

OPAQUE uint64_t jump_into_loop(const uint32_t* slots, const uint32_t* at, size_t count) {
  uint64_t sum = 0;
  for (size_t i = 0; i < count; ++i) {
    uint64_t state = at[i];
    uint32_t value;
    if (state & 1) goto second;
  first:
    sum += value = slots[state % SLOTS];
    state = state * 3 + 1;
    if (((value ^ mix(state)) & 3) == 0) continue;
  second:
    sum ^= value = slots[(state ^ 77) % SLOTS];
    state = state * 5 + 3;
    if ((value ^ mix(state)) & 12) goto first;
  }
  return sum;
}

static uint64_t two_entries(void) {
  send_away(table, SIZE);
  return jump_into_loop(table, keys, 200);
}

#define CASE(name) \
  { #name, name }
static const struct {
  const char* name;
  uint64_t (*run)(void);
} cases[] = {
    CASE(protected_edge),
    CASE(unmapped_edge),
    CASE(wild_indexes),
    CASE(zero_divisors),
    CASE(float_traps),
    CASE(unmapped_meanwhile),
    CASE(read_only),
    CASE(read_only_unchanged),
    CASE(unprotecting_handler),
    CASE(long_jump),
    CASE(forking_callee),
    CASE(staged_callee),
    CASE(timer),
    CASE(converted_in_place),
    CASE(reused_as_another_type),
    CASE(two_entries),
    CASE(saved_before_overwrite),
    CASE(plain),
    CASE(endless),
};

int main(int argc, char** argv) {
  /* Both have room after them, for a case to protect or unmap. */
  table = random_pages(SIZE + MIB, 1);
  keys = random_keys(COUNT + PAGE_SLOTS, SLOTS - 1, 2);
  for (size_t at = 0; argc == 2 && at < sizeof cases / sizeof *cases; ++at) {
    if (strcmp(argv[1], cases[at].name) != 0) continue;
    const uint64_t result = cases[at].run();
    report(argv[1], result, table, SIZE);
    return 0;
  }
  return 2;
}
