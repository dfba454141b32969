// Starts this program as many times as given, one after the other.
#include <spawn.h>
#include <stdlib.h>
#include <sys/wait.h>

int main(int count, char **arguments, char **environment) {
    char *alone[] = {arguments[0], NULL};
    for (int left = count > 1 ? atoi(arguments[1]) : 0; left > 0; left--) {
        if (posix_spawn(NULL, alone[0], NULL, NULL, alone, environment)) return 1;
        wait(NULL);
    }
}
