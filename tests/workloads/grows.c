// Makes 96 MiB resident in one function and 32 MiB in another, and reserves more that it never uses.
// Prints how many page faults that took. With "deep", it only makes 16 MiB resident, under a large frame.
#include "spin.h"
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>

#define MIB (1ul << 20)

static const char *mode;

static inline __attribute__((always_inline)) void *grow(size_t size) {
    int flags = MAP_ANONYMOUS | (strcmp(mode, "shared") ? MAP_PRIVATE : MAP_SHARED);
    if (!strcmp(mode, "populate")) return mmap(NULL, size, PROT_WRITE, flags | MAP_POPULATE, -1, 0);
    char *start = mmap(NULL, size + 2 * MIB, PROT_WRITE, flags, -1, 0);
    start += -(uintptr_t)start % (2 * MIB);
    madvise(start, size, strcmp(mode, "huge") ? MADV_NOHUGEPAGE : MADV_HUGEPAGE);
    for (size_t at = 0; at < size; at += 4096) ((volatile char *)start)[at] = 1;
    return start;
}

FRAME static void large(void) {
    munmap(grow(96 * MIB), 96 * MIB);
    STAY();
}

FRAME static void small(void) {
    grow(32 * MIB);
    STAY();
}

FRAME static void reserves(void) {
    mmap(NULL, 256 * MIB, PROT_WRITE, MAP_ANONYMOUS | MAP_PRIVATE, -1, 0);
    STAY();
}

FRAME static void deep(void) {
    volatile char frame[64 << 10];
    for (size_t at = 0; at < sizeof frame; at += 4096) frame[at] = 1;
    grow(16 * MIB);
    STAY();
}

int main(int, char **arguments) {
    struct rusage before, after;
    mode = arguments[1];
    if (!strcmp(mode, "deep")) return deep(), 0;
    getrusage(RUSAGE_SELF, &before);
    small();
    reserves();
    large();
    getrusage(RUSAGE_SELF, &after);
    printf("%ld\n", after.ru_minflt - before.ru_minflt);
}
