// Runs the kind of code that its argument names, each kind hard to unwind in its own way.
#define _GNU_SOURCE
#include "spin.h"
#include <alloca.h>
#include <ctype.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static volatile int sink;

FRAME static void leaf(int milliseconds) { SPIN(milliseconds); }

// With LD_BIND_NOT set, each of these calls goes through the dynamic loader.
FRAME static void stubs(void) {
    FOR_MILLISECONDS(600) for (int i = 0; i < 2000; i++) sink = abs(i) + isascii(i);
}

// Nearly all prologue and epilogue.
FRAME static void tiny(void) { SAVE_REGISTERS(); }
FRAME static void edges(void) { FOR_MILLISECONDS(400) for (int i = 0; i < 100000; i++) tiny(); }

FRAME __attribute__((noreturn)) static void never_returns(void) { leaf(200), exit(0); }
// Its return address is past its own end.
FRAME static void ends_in_call(void) { never_returns(); }

FRAME static void handler(int number) { leaf(200), STAY(); }
FRAME static void interrupted(void) { raise(SIGUSR1), STAY(); }
FRAME static void signals(void) { signal(SIGUSR1, handler), interrupted(), STAY(); }

FRAME static void on_other_stack(void) {
    static char memory[1 << 16];
    sigaltstack(&(stack_t){.ss_sp = memory, .ss_size = sizeof memory}, NULL);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_ONSTACK}, NULL);
    for (int i = 0; i < 4; i++) interrupted();
}

FRAME static void vdso(void) {
    struct timespec now;
    FOR_MILLISECONDS(300) for (int i = 0; i < 10000; i++) clock_gettime(CLOCK_MONOTONIC, &now);
}

FRAME static void big_frame(void) {
    volatile char mostly_untouched[100 << 10];
    mostly_untouched[0] = 1, leaf(200), sink = mostly_untouched[0];
}
FRAME static void aligned(int size) {
    volatile char variable[size], fixed[64] __attribute__((aligned(64)));
    variable[0] = fixed[0] = 1, big_frame(), sink = variable[0] + fixed[0];
}
FRAME static void frames(void) {
    *(volatile char *)alloca(sink + 70000) = 1;
    aligned(sink + 100), STAY();
}

FRAME static void *worker(void *unused) { return leaf(unused ? 0 : 2), NULL; }
FRAME static void threads(void) {
    pthread_t thread;
    for (int i = 0; i < 100; i++) pthread_create(&thread, NULL, worker, NULL), pthread_join(thread, NULL);
    FOR_MILLISECONDS(1000) pthread_create(&thread, NULL, worker, &thread), pthread_join(thread, NULL);
}

FRAME static void *survivor(void *unused) { return puts("alone"), fflush(stdout), leaf(1e6), unused; }
FRAME static void main_leaves(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, survivor, NULL), pthread_exit(NULL);
}

FRAME static void serve(void) { leaf(20), _exit(0); }
FRAME static void forking(void) {
    for (puts("serving"), fflush(stdout);; wait(NULL))
        if (fork() == 0) serve();
}

FRAME static void before_exec(void) { leaf(200), execl("./second", "second", "frames", NULL); }

FRAME static void many_mappings(void) {
    for (int i = 0; i < 130000; i++)
        if (mmap(NULL, 4096, i % 2 ? PROT_READ | PROT_EXEC : PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED) exit(1);
    puts("mapped"), fflush(stdout), leaf(1e6), STAY();
}

// Generated code that calls its argument, with a frame pointer or with garbage in its place.
#ifdef __aarch64__
static const unsigned sane[] = {0xa9bf7bfd, 0x910003fd, 0xd63f0000, 0xa8c17bfd, 0xd65f03c0},
                      wild[] = {0xa9bf7bfd, 0xd280001d, 0xd63f0000, 0xa8c17bfd, 0xd65f03c0};
#else
static const char sane[8] = "\x55\x48\x89\xe5\xff\xd7\x5d\xc3", wild[8] = "\x55\x31\xed\xff\xd7\x5d\xc3";
#endif
FRAME static void from_sane(void) { leaf(300), STAY(); }
FRAME static void from_wild(void) { leaf(300), STAY(); }

FRAME static void jit(void) {
    leaf(100); /* The loader's mapping is known by then. On arm64, the next page lies in a gap of it. */
    char path[64], *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    sprintf(path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "w");
    for (int i = 0; i < 3; i++, code += 32) {
        memcpy(code, i < 2 ? sane : wild, sizeof sane), __builtin___clear_cache(code, code + sizeof sane);
        if (i < 2) fprintf(map, "%lx %zx generated %d\n", (unsigned long)code, sizeof sane, i), fflush(map);
        ((void (*)(void (*)(void)))code)(i < 2 ? from_sane : from_wild);
    }
}

int main(int count, char **arguments) {
#define KIND(name) if (strcmp(arguments[1], #name) == 0) return name(), 0
    KIND(stubs); KIND(edges); KIND(ends_in_call); KIND(signals); KIND(on_other_stack); KIND(vdso);
    KIND(frames); KIND(threads); KIND(main_leaves); KIND(forking); KIND(before_exec);
    KIND(many_mappings); KIND(jit);
    return 1;
}
