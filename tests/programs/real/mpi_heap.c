// Under the memory hooks of Open MPI and UCX, mappings leave, and fork advice holds.

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { kPage = 4096, kPages = 12288, kSize = kPages * kPage };

static int count_other_than(const char* memory, char value) {
  int count = 0;
  for (size_t at = 0; at < kSize; at += kPage) count += memory[at] != value;
  return count;
}

static int count_local(char* memory) {
  static unsigned char presence[kPages];
  int count = 0;
  if (mincore(memory, kSize, presence) != 0) abort();
  for (int page = 0; page < kPages; ++page) count += presence[page] & 1;
  return count;
}

int main(int count, char** arguments) {
  MPI_Init(&count, &arguments);
  char* block = aligned_alloc(kPage, kSize);
  char* mapping = mmap(NULL, kSize, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  memset(block, 7, kSize);
  MPI_Sendrecv(block, kSize, MPI_CHAR, 0, 0, mapping, kSize, MPI_CHAR, 0, 0, MPI_COMM_SELF,
               MPI_STATUS_IGNORE);
  const int wrong = count_other_than(block, 7) + count_other_than(mapping, 7);
  const int local = count_local(block) + count_local(mapping);

  int status = -1;
  madvise(block, kSize, MADV_WIPEONFORK);
  if (fork() == 0) _exit(count_other_than(block, 0) != 0);
  wait(&status);
  printf("{\"wrong\": %d, \"local_pages\": %d, \"child\": %d}\n", wrong, local, status);
  MPI_Finalize();
  return 0;
}
