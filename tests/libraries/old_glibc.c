// old_glibc LIBRARY [fork] fills and checks a table that LIBRARY allocates, and one of its own.
// With "fork", a child does that, forked while another thread has the loader's list locked.
#define _GNU_SOURCE
#include <assert.h>
#include <dlfcn.h>
#include <gnu/libc-version.h>
#include <link.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { kWords = 3 << 20 };

static void* (*make_table)(size_t);
static sem_t list_is_locked;
static sem_t child_has_ended;

static size_t* load_own(void) { return malloc(kWords * sizeof(size_t)); }

static void use_tables(void) {
  size_t* tables[] = {make_table(kWords * sizeof(size_t)), load_own()};
  for (size_t word = 0; word < 2 * kWords; ++word) tables[word / kWords][word % kWords] = ~word;
  for (size_t word = 0; word < 2 * kWords; ++word) {
    assert(tables[word / kWords][word % kWords] == ~word);
  }
}

static int linger(struct dl_phdr_info* module, size_t size, void* state) {
  sem_post(&list_is_locked);
  while (sem_wait(&child_has_ended) != 0) continue;
  return 1;
}

static void* hold_list(void* unused) {
  dl_iterate_phdr(linger, NULL);
  return NULL;
}

static void use_tables_in_child(void) {
  pthread_t holder;
  sem_init(&list_is_locked, 0, 0);
  sem_init(&child_has_ended, 0, 0);
  assert(pthread_create(&holder, NULL, hold_list, NULL) == 0);
  while (sem_wait(&list_is_locked) != 0) continue;
  if (fork() == 0) {
    use_tables();
    exit(0);
  }
  int status = 0;
  assert(wait(&status) > 0 && status == 0);
  sem_post(&child_has_ended);
  pthread_join(holder, NULL);
}

int main(int argc, char** argv) {
  assert(dlerror() == NULL);
  // RHEL has lately added it to its 2.34, and then the shim's own search would not be tested.
  assert(dlsym(RTLD_DEFAULT, "_dl_find_object") == NULL);
  make_table = dlsym(dlopen(argv[1], RTLD_NOW), "make_table");
  assert(make_table != NULL);
  argc > 2 ? use_tables_in_child() : use_tables();
  printf("passed on %s\n", gnu_get_libc_version());
}
