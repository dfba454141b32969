// An addon that damages the frames and objects of the functions that it is given, and then spins.
// It never goes back to V8, and ends when it is told to.
#define _GNU_SOURCE
#include <node_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/uio.h>
#include <unistd.h>

typedef unsigned long word;
enum { OBJECTS, FRAME_CYCLE, FRAME_ASTRAY, VICTIMS = 200 };

// Neither fails on memory that is missing or read-only.
static word peek(word address) {
  word value = 0;
  process_vm_readv(getpid(), &(struct iovec){&value, 8}, 1, &(struct iovec){(void *)address, 8}, 1, 0);
  return value;
}

static void poke(word address, word value) {
  process_vm_writev(getpid(), &(struct iovec){&value, 8}, 1, &(struct iovec){(void *)address, 8}, 1, 0);
}

static int is_pointer(word value) { return (value & 7) == 1 && value >> 32 && !(value >> 48); }

// The frame pointer of the function's frame: two words above it, and holding the next one.
static word *frame_of(word function, word *from) {
  while (from[-2] != function || !is_pointer(from[-1]) || *from - (word)from > 4096) from++;
  return from;
}

// Makes one pointer, number or length absurd, a few steps from a slot of the frame.
static void damage(word *frame, int may_cut) {
  word object = frame[random() % 4 ? -2 : -4], slot = (word)&frame[may_cut ? -2 : -4 - random() % 2];
  for (int steps = random() % 5, tries = 0; steps && is_pointer(object) && tries < 99; tries++) {
    word place = object - 1 + 8 * (random() % 5), value = peek(place);
    if (place == object + 7 && value >> 32 < 64 && (int)value) {
      poke(place, value | 0x7ffffff0ul << 32);
      return;
    }
    // A map is shared by all.
    int leads_on = is_pointer(value) && place != object - 1;
    if (leads_on && steps > 1) object = value;
    if (leads_on || (steps == 1 && (is_pointer(value) || !(int)value))) slot = place, steps--;
  }
  word values[] = {object, 0x7ffffff0ul << 32, 0x7ead00000001, object - 1};
  poke(slot, values[random() % 4]);
}

__attribute__((noinline)) static void spin(void) {
  for (volatile int forever = 1; forever;) {}
}

static napi_value vandalize(napi_env env, napi_callback_info info) {
  napi_value arguments[VICTIMS + 2];
  size_t count = VICTIMS + 2;
  int kind, seed;
  napi_get_cb_info(env, info, &count, arguments, NULL, NULL);
  napi_get_value_int32(env, arguments[0], &kind);
  napi_get_value_int32(env, arguments[1], &seed);
  srandom(seed);

  word *frames[VICTIMS], *from = __builtin_frame_address(0);
  for (int i = VICTIMS; i--;) frames[i] = from = frame_of(*(word *)arguments[i + 2], from);
  if (kind == FRAME_CYCLE) *frames[100] = (word)frames[150];
  if (kind == FRAME_ASTRAY) *frames[100] = 0x7ead00000000;
  for (int i = 0; kind == OBJECTS && i < VICTIMS; i++) damage(frames[i], i < 20);
  puts("damaged");
  fflush(stdout);
  spin();
  return NULL;
}

NAPI_MODULE_INIT() {
  napi_create_function(env, "vandalize", NAPI_AUTO_LENGTH, vandalize, NULL, &exports);
  return exports;
}
