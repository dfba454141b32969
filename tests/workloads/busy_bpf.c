// Loads a BPF program that is attached to nothing, and has the kernel run it for a while.
// A child keeps it loaded, as an agent in an emulator can take seconds to look up its name.
#include "spin.h"
#include <linux/bpf.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(void) {
    static struct bpf_insn code[4000] = {{.code = BPF_ALU64 | BPF_MOV | BPF_K}};
    for (int i = 1; i < 3999; i++) code[i] = (struct bpf_insn){.code = BPF_ALU64 | BPF_MUL | BPF_K, .imm = 3};
    code[3999].code = BPF_JMP | BPF_EXIT;
    union bpf_attr load = {.prog_type = BPF_PROG_TYPE_SOCKET_FILTER, .insn_cnt = 4000, .insns = (long)code,
                           .license = (long)"MIT", .prog_name = "multiply"};
    char packet[64] = {0};
    union bpf_attr run = {.test = {.prog_fd = syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof load),
                                   .data_in = (long)packet, .data_size_in = sizeof packet, .repeat = 1000}};
    FOR_MILLISECONDS(2500) if (syscall(SYS_bpf, BPF_PROG_TEST_RUN, &run, sizeof run) != 0) return 1;
    if (fork() == 0) pause();
}
