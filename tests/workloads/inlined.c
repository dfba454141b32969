// Spends its time two inlined calls deep. Each function is on one line.
#include "spin.h"

#define INLINED static inline __attribute__((always_inline))

__asm__(".text\n.globl sized\n.type sized, @function\nsized: ret\n.size sized, 1\n"
        ".globl label\n.type label, @function\nlabel: ret\n");

INLINED void innermost(void) { for (int i = 0; i < 1000000; i++) STAY(); }
INLINED void middle(void) { innermost(), STAY(); }
FRAME static void outer(void) { middle(), STAY(); }

int main(void) { FOR_MILLISECONDS(250) outer(); }
