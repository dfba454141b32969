// host keep|close MILLISECONDS LIBRARY...: runs each library in turn, and prints where it was.
#include "spin.h"
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

int main(int count, char **arguments) {
    for (int i = 3; i < count; i++) {
        void *library = dlopen(arguments[i], RTLD_NOW);
        void (*run)(int) = dlsym(library, "run");
        printf("%p\n", run), fflush(stdout);
        run(atoi(arguments[2]));
        if (arguments[1][0] == 'c') dlclose(library);
    }
}
