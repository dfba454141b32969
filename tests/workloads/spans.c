// Two threads go from span to span, thousands of times a second, each in a function of its own: all
// bytes of the IDs in `span_1` are 1, and so on. A third is never in any. With an argument, it loads
// that library late. SIGUSR1 changes its service's version.
#define _GNU_SOURCE
#include "spin.h"
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

struct record {
    uint8_t trace[16], span[8], valid, flags;
    uint16_t size;
    uint8_t attributes[4];
};

static volatile struct {
    char signature[8];
    uint32_t version, size;
    uint64_t time;
    const char *message;
} *header;

__attribute__((weak)) void activate(void *record);
static void (*set)(void *);

// A protobuf field of less than 128 bytes. None holds a NUL.
static char *field(int number, const char *first, const char *second) {
    char *text;
    int size = strlen(first) + strlen(second);
    return asprintf(&text, "%c%c%s%s", number << 3 | 2, size, first, second) < 0 ? NULL : text;
}

static char *pair(int number, const char *key, const char *value) {
    return field(number, field(1, key, ""), field(2, value, ""));
}

static char *attribute(const char *key, const char *text) {
    // Resources that follow each other read as one.
    return field(1, pair(1, key, field(1, text, "")), "");
}

static void publish(const char *version) {
    static char message[1024];
    static uint64_t time;
    header->time = 0;
    __sync_synchronize();
    char *keys = field(5, field(1, field(1, "http.route", ""), ""), "");
    header->size = sprintf(message, "%s%s%s%s%s%s", attribute("service.name", "checkout"),
        attribute("service.version", version), attribute("process.command_line", "--secret"),
        attribute("host.name", "elsewhere"),
        pair(2, "threadlocal.schema_version", field(1, "tlsdesc_v1_dev", "")),
        pair(2, "threadlocal.attribute_key_map", keys));
    header->message = message;
    header->version = 2;
    memcpy((char *)header->signature, "OTEL_CTX", 8);
    __sync_synchronize();
    header->time = ++time;
}

#define WORK(name)                                                                                 \
    FRAME static void name(void) {                                                                 \
        for (int turn = 0; turn < 100000; turn++) STAY();                                          \
    }
WORK(span_1)
WORK(span_2)
WORK(span_3)
WORK(span_4)
WORK(between_spans)
WORK(in_invalid_span)
WORK(never_in_a_span)

static void fill(volatile struct record *record, int id) {
    record->valid = 0;
    for (int index = 0; index < 16; index++) record->trace[index] = record->span[index / 2] = id;
    record->size = 4;
    uint8_t attributes[] = {0, 2, '/', '0' + id};
    for (int index = 0; index < 4; index++) record->attributes[index] = attributes[index];
    record->valid = 1;
}

static void *swaps_pointers(void *unused) {
    struct record first, second;
    fill(&first, 1);
    fill(&second, 2);
    for (;;) {
        set(&first);
        span_1();
        set(&second);
        span_2();
        set(NULL);
        between_spans();
    }
    return unused;
}

static void *rewrites_its_record(void *unused) {
    volatile struct record record = {0};
    set((void *)&record);
    for (;;) {
        fill(&record, 3);
        span_3();
        fill(&record, 4);
        span_4();
        record.valid = 0;
        in_invalid_span();
    }
    return unused;
}

static void *stays_outside(void *unused) {
    for (;; usleep(500)) never_in_a_span();
    return unused;
}

int main(int count, char **arguments) {
    sigset_t signals;
    pthread_t thread;
    sigemptyset(&signals);
    sigaddset(&signals, SIGUSR1);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    pthread_create(&thread, NULL, stays_outside, NULL);
    set = count > 1 ? dlsym(dlopen(arguments[1], RTLD_NOW), "activate") : activate;
    int file = memfd_create("OTEL_CTX", 0);
    if (ftruncate(file, 4096)) return 1;
    header = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE, file, 0);
    publish("1");
    pthread_create(&thread, NULL, swaps_pointers, NULL);
    pthread_create(&thread, NULL, rewrites_its_record, NULL);
    puts("ready");
    fflush(stdout);
    for (int signal; !sigwait(&signals, &signal);) publish("2");
}
