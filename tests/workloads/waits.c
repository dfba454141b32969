// Waits in known ways, and prints for each how many nanoseconds it took.
#include "spin.h"
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static sem_t asked, locked;
static int ends[2];

static double now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e9 + now.tv_nsec;
}

// Adds the time in which the thread did not run.
#define TIMED(total, statement)                                                                    \
    do {                                                                                           \
        total -= now() - cpu_milliseconds() * 1e6;                                                 \
        statement;                                                                                 \
        total += now() - cpu_milliseconds() * 1e6;                                                 \
    } while (0)
#define WAITER(name, statement)                                                                    \
    static double name##_total;                                                                    \
    FRAME static void name(__attribute__((unused)) int microseconds) { TIMED(name##_total, statement); }

WAITER(sleeps, usleep(microseconds))
WAITER(takes_lock, pthread_mutex_lock(&lock))
WAITER(reads_pipe, if (read(ends[0], &microseconds, 1) != 1) abort())
WAITER(naps, usleep(microseconds))
// With a larger frame, it stops at another place than the others.
WAITER(hibernates, volatile int room[64] = {microseconds}; usleep(room[0]))
WAITER(computes, SPIN(microseconds / 1000))

static void *partner(void *unused) {
    for (;;) {
        sem_wait(&asked);
        pthread_mutex_lock(&lock);
        sem_post(&locked);
        usleep(30000);
        pthread_mutex_unlock(&lock);
        usleep(20000);
        if (write(ends[1], "", 1) != 1) return unused;
    }
}

static void *dozer(void *unused) {
    for (int turn = 0; turn < 100; turn++) usleep(20000);
    return unused;
}

int main(int, char **arguments) {
    pthread_t threads[200];
    const char *mode = arguments[1];
    if (!strcmp(mode, "known")) {
        if (pipe(ends) || sem_init(&asked, 0, 0) || sem_init(&locked, 0, 0)) return 1;
        pthread_create(threads, NULL, partner, NULL);
        for (int round = 0; round < 10; round++) {
            sleeps(50000);
            sem_post(&asked);
            sem_wait(&locked);
            takes_lock(0);
            pthread_mutex_unlock(&lock);
            reads_pipe(0);
        }
    } else if (!strcmp(mode, "busy")) {
        // Thousands of short waits, one long one elsewhere, and one long one at the very same place.
        for (double end = now() + 3e9; now() < end;) naps(100);
        hibernates(200000);
        for (int turn = 0; turn <= 300; turn++) sleeps(turn < 300 ? 1 : 600000);
    } else if (!strcmp(mode, "crowd")) {
        double start = now();
        for (int index = 0; index < 200; index++) pthread_create(threads + index, NULL, dozer, NULL);
        for (int index = 0; index < 200; index++) pthread_join(threads[index], NULL);
        printf("crowd %.0f\n", now() - start);
    } else if (!strcmp(mode, "long")) {
        hibernates(atoi(arguments[2]) * 1000);
    } else {
        computes(atoi(arguments[2]) * 1000);
    }
    printf("sleeps %.0f\ntakes_lock %.0f\nreads_pipe %.0f\n", sleeps_total, takes_lock_total, reads_pipe_total);
    printf("naps %.0f\nhibernates %.0f\ncomputes %.0f\n", naps_total, hibernates_total, computes_total);
}
