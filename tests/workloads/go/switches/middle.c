#include "_cgo_export.h"

__attribute__((noipa)) void work_in_c(void) {
    for (int i = 0; i < 200000; i++) __asm__ volatile("");
}

void enter_c(void) {
    work_in_c();
    calledBack();
    __asm__ volatile("");
}
