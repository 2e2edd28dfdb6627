// hoard MIB: fills so much in blocks of many sizes, pauses, and checks them. A forked child and
// short threads do too. It then says what it knows of itself.

#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/wait.h>
#include <unistd.h>

enum { kMostBlocks = 1 << 18 };

static unsigned char* blocks[kMostBlocks];
static size_t count;
static volatile sig_atomic_t signals;

static size_t size_of(size_t block) { return block % 500 == 0 ? 3 << 20 : 100 + block * 37 % 9000; }

static void* check(void* unused) {
  for (size_t block = 0; block < count; ++block) {
    const unsigned char* bytes = blocks[block];
    if (bytes[0] != block % 255 + 1 || memcmp(bytes, bytes + 1, size_of(block) - 1) != 0) abort();
  }
  return unused;
}

static void* do_nothing(void* unused) { return unused; }
static void on_signal(int number) { signals += number == SIGUSR1; }

static void pause_for_line(void) {
  printf("paused %d\n", getpid());
  fflush(stdout);
  // Unlike a read, this fails if the process is stopped meanwhile.
  struct epoll_event event = {.events = EPOLLIN};
  const int poller = epoll_create1(0);
  epoll_ctl(poller, EPOLL_CTL_ADD, STDIN_FILENO, &event);
  for (int seen = signals; epoll_wait(poller, &event, 1, -1) < 0; seen = signals) {
    if (seen == signals) abort();
  }
  char letter = 0;
  if (read(STDIN_FILENO, &letter, 1) < 0) abort();
}

int main(int argc, char** argv) {
  signal(SIGUSR1, on_signal);
  for (size_t total = 0; total < strtoul(argv[1], NULL, 10) << 20; total += size_of(count++)) {
    blocks[count] = memset(malloc(size_of(count)), count % 255 + 1, size_of(count));
  }
  pause_for_line();
  if (getenv("HOARD_USER") != NULL) {
    if (setgid(65534) != 0 || setuid(65534) != 0) abort();
    pause_for_line();
  }
  for (int round = 0; round < 50; ++round) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, round == 0 ? check : do_nothing, NULL) != 0) abort();
    pthread_join(thread, NULL);
  }
  if (fork() == 0) {
    check(NULL);
    if (getenv("HOARD_CHILD") != NULL) pause_for_line(), check(NULL);
    _exit(0);
  }
  int status = -1;
  if (wait(&status) < 0 || status != 0) abort();
  char program[4096] = "";
  if (readlink("/proc/self/exe", program, sizeof program - 1) < 0) abort();
  printf("%d %s %d %s\n", getpid(), program, signals, argv[argc - 1]);
  return 7;
}
