// Runs the program on its standard input from a memfd, with the arguments given.
#define _GNU_SOURCE
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <unistd.h>

int main(int count, char **arguments, char **environment) {
    int memory = memfd_create("hidden", MFD_CLOEXEC);
    while (sendfile(memory, 0, NULL, 1 << 20) > 0) {}
    return fexecve(memory, arguments, environment);
}
