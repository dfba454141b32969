// A library to preload, which keeps its process in the dynamic loader for a while.
#include "spin.h"

__attribute__((constructor)) static void linger(void) { SPIN(60); }
