/* What the compared programs share. gcc compiles support.c, so that far-cc can neither see into
 * these functions nor stage their loops. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { PAGE = 4096, MIB = 1 << 20 };

uint64_t mix(uint64_t value);
/* A new mapping of random bytes. A page of zeros would leave without being stored. */
void* random_pages(size_t size, uint64_t seed);
/* `count` numbers below `limit`. Many repeat, or nearly repeat, a recent one. */
uint32_t* random_keys(size_t count, uint32_t limit, uint64_t seed);
/* With SEND_AWAY set, returns once nearly all of the range is far. */
void send_away(const void* start, size_t size);
uint64_t digest(const void* start, size_t size);
/* Prints one line for the test to compare. */
void report(const char* name, uint64_t result, const void* start, size_t size);
/* Digests what random_pages() gave, and undoes all changes to it, in one pass. */
uint64_t digest_and_reset(void* start, size_t size, uint64_t seed);

/* Calls that use a loop's own arrays. `pure` lets the caller know that one only reads. */
__attribute__((pure)) uint64_t peek(const void* byte);
uint64_t poke(void* byte, uint64_t value);
void remember(void* start);
uint64_t poke_remembered(size_t offset, uint64_t value);
