// Forks until it gets SIGUSR1.
// Then prints the nanoseconds that each chore takes: the median of its batches, in wall time.
#include "spin.h"
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum { BATCHES = 3 };
static int file;

static void fork_and_exec(void) {
    if (fork() == 0) execl("/bin/true", "true", NULL), _exit(1);
    wait(NULL);
}
static void map(int protection) { munmap(mmap(NULL, 4096, protection, MAP_PRIVATE, file, 0), 4096); }
static void map_code(void) { map(PROT_READ | PROT_EXEC); }
static void map_data(void) { map(PROT_READ); }
static void call(void) { syscall(SYS_getppid); }

static int compare(const void *a, const void *b) { return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b); }
static void sort(void) {
    static double numbers[1000];
    for (int i = 0; i < 1000; i++) numbers[i] = rand();
    qsort(numbers, 1000, sizeof *numbers, compare);
}

static double nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e9 + now.tv_nsec;
}

// A batch is long enough to hold several samples.
static void time_chore(void (*chore)(void), int repeats) {
    double times[BATCHES];
    for (int batch = 0; batch < BATCHES; batch++) {
        double start = nanoseconds();
        for (int i = 0; i < repeats; i++) chore();
        times[batch] = (nanoseconds() - start) / repeats;
    }
    qsort(times, BATCHES, sizeof *times, compare);
    printf("%f\n", times[BATCHES / 2]), fflush(stdout);
}

int main(void) {
    sigset_t go;
    sigemptyset(&go), sigaddset(&go, SIGUSR1), sigprocmask(SIG_BLOCK, &go, NULL);
    file = open("/bin/true", O_RDONLY);
    puts("ready"), fflush(stdout);
    while (sigtimedwait(&go, NULL, &(struct timespec){0}) < 0) fork_and_exec();
    time_chore(fork_and_exec, 50);
    time_chore(map_code, 5000);
    time_chore(map_data, 5000);
    time_chore(call, 60000);
    time_chore(sort, 400);
}
