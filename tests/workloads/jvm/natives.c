// The native methods of Awkward, Churn and Damaged. Built with frame pointers.
#include "../spin.h"
#include <dlfcn.h>
#include <jni.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

JNIEXPORT jlong JNICALL Java_shop_Awkward_run_1natives_1down(JNIEnv *env, jclass class, jlong x) {
    static jmethodID up;
    if (!up) up = (*env)->GetStaticMethodID(env, class, "run_natives_down_up", "(J)J");
    return (*env)->CallStaticLongMethod(env, class, up, x) + 1;
}

JNIEXPORT void JNICALL Java_shop_Churn_detour(JNIEnv *env, jclass class) {
    (void)env, (void)class;
    for (volatile int i = 0; i < 2000; i++) {}
}

#define STAGE(name) FRAME static void name(void) { SPIN(150); }
STAGE(while_intact) STAGE(while_cycle) STAGE(while_wild_method) STAGE(while_wild_bytecode)
STAGE(while_long_name) STAGE(while_future)

FRAME static void while_noise(void) { SPIN(1); }

static uintptr_t exported(const char *name) { return *(uintptr_t *)dlsym(RTLD_DEFAULT, name); }

// The address of a field, from HotSpot's own table. A static one is in the object 0.
static void *field(uintptr_t object, const char *type, const char *name) {
    uintptr_t column = exported(object ? "gHotSpotVMStructEntryOffsetOffset" : "gHotSpotVMStructEntryAddressOffset");
    for (uintptr_t entry = exported("gHotSpotVMStructs");;
         entry += exported("gHotSpotVMStructEntryArrayStride")) {
        if (!strcmp(type, *(char **)(entry + exported("gHotSpotVMStructEntryTypeNameOffset"))) &&
            !strcmp(name, *(char **)(entry + exported("gHotSpotVMStructEntryFieldNameOffset"))))
            return (void *)(object + *(uintptr_t *)(entry + column));
    }
}

static uint16_t *length_of_class_name(uintptr_t method) {
    uintptr_t constant = *(uintptr_t *)field(method, "Method", "_constMethod");
    uintptr_t pool = *(uintptr_t *)field(constant, "ConstMethod", "_constants");
    uintptr_t class = *(uintptr_t *)field(pool, "ConstantPool", "_pool_holder");
    return field(*(uintptr_t *)field(class, "Klass", "_name"), "Symbol", "_length");
}

// Its callers are interpreted. All is mended before it returns.
JNIEXPORT void JNICALL Java_shop_Damaged_damage(JNIEnv *env, jclass class, jint way) {
    (void)env, (void)class;
    enum { METHOD = -3, BYTECODE = -8, WORDS = 11 };
    uintptr_t *own = *(uintptr_t **)__builtin_frame_address(0), *caller = (uintptr_t *)own[0];
    uintptr_t kept[WORDS], *frame = caller + 2 - WORDS;
    memcpy(kept, frame, sizeof kept);
    if (way == 0) {
        while_intact();
    } else if (way == 1) {
        caller[0] = (uintptr_t)own;
        while_cycle();
    } else if (way == 2) {
        caller[METHOD] = (uintptr_t)caller;
        while_wild_method();
    } else if (way == 3) {
        caller[BYTECODE] += 4096;
        while_wild_bytecode();
    } else if (way == 4) {
        uint16_t *length = length_of_class_name(caller[METHOD]), right = *length;
        *length = 60000;
        while_long_name();
        *length = right;
    } else if (way == 6) {
        *(int *)field(0, "Abstract_VM_Version", "_vm_major_version") = 99;
        puts("ready");
        fflush(stdout);
        for (;;) while_future();
    } else {
        for (int round = 0; round < 300; round++) {
            frame[rand() % WORDS] ^= (uintptr_t)1 << (12 + rand() % 52);
            while_noise();
            memcpy(frame, kept, sizeof kept);
        }
    }
    memcpy(frame, kept, sizeof kept);
}
