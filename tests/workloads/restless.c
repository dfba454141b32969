// Switches between two processes, or takes page faults, as fast as it can.
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

int main(int, char **arguments) {
    int pipes[2][2];
    char byte = 0;
    if (!strcmp(arguments[1], "fault")) {
        size_t size = 16 << 20;
        volatile char *pages = mmap(NULL, size, PROT_WRITE, MAP_ANONYMOUS | MAP_PRIVATE, -1, 0);
        madvise((void *)pages, size, MADV_NOHUGEPAGE);
        for (;; madvise((void *)pages, size, MADV_DONTNEED))
            for (size_t at = 0; at < size; at += 4096) pages[at] = 1;
    }
    if (pipe(pipes[0]) || pipe(pipes[1]) || write(pipes[0][1], &byte, 1) != 1) return 1;
    int side = !fork();
    while (read(pipes[side][0], &byte, 1) == 1 && write(pipes[!side][1], &byte, 1) == 1) {}
}
