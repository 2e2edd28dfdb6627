// A library for old_glibc.c to load.
#include <stdlib.h>

void* make_table(size_t size) { return malloc(size); }
