// Works for a millisecond every few seconds.
#include "spin.h"
#include <stdlib.h>
#include <unistd.h>

int main(void) {
    for (srand(getpid());;) {
        usleep(rand() % 10000000);
        SPIN(1);
    }
}
