// A library whose work is in the function NAME, with a frame of SIZE bytes.
#include "spin.h"

FRAME static void NAME(int milliseconds) {
    volatile char frame[SIZE];
    frame[0] = 0;
    SPIN(milliseconds + frame[0]);
}

void run(int milliseconds) { NAME(milliseconds), STAY(); }
