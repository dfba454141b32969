// Recurses to the depth given along random paths, so that all its stacks differ, for the
// milliseconds of CPU time given.
#include "spin.h"
#include <stdlib.h>

static void left(int depth), right(int depth);

FRAME static void bottom(void) {
    for (int i = 0; i < 1000000; i++) STAY();
}

#define TURN(name)                                                                                 \
    FRAME static void name(int depth) {                                                            \
        if (depth == 1) bottom();                                                                  \
        else (rand() & 1 ? left : right)(depth - 1);                                               \
        STAY();                                                                                    \
    }
TURN(left)
TURN(right)

int main(int count, char **arguments) {
    srand((unsigned long)&count >> 12);
    while (count < 3 || clock() < atol(arguments[2]) * 1000) left(atoi(arguments[1]));
}
