/* Prints one row of the table of CPython's releases, from the headers that it is compiled with. */
#define Py_BUILD_CORE
#include <Python.h>
#include <frameobject.h>
#include <internal/pycore_interp.h>
#include <internal/pycore_runtime.h>
#include <stddef.h>
#define MINOR PY_MINOR_VERSION
#if MINOR >= 11
#include <internal/pycore_frame.h>
#endif
#if MINOR >= 14
#include <internal/pycore_interpframe.h>
#endif

static char places[4096];

static void put(const char *name, size_t value, size_t place) {
  printf(" %s: %zu,", name, value);
  if (place) sprintf(places + strlen(places), " %s: %zu,", name, place);
}

#define VALUE(name, value) put(name, value, 0)
#define AT(name, type, field) VALUE(name, offsetof(type, field))
/* A field that the interpreter describes in its `_Py_DebugOffsets`, where it has those. */
#if MINOR >= 13
#define TOLD(name, value, entry) put(name, value, offsetof(_Py_DebugOffsets, entry))
#else
#define TOLD(name, value, entry) VALUE(name, value)
#endif
#define TOLD_AT(name, type, field, entry) TOLD(name, offsetof(type, field), entry)

static void threads(void) {
  TOLD_AT("runtime_interpreters", _PyRuntimeState, interpreters.head, runtime_state.interpreters_head);
  TOLD_AT("interpreter_next", PyInterpreterState, next, interpreter_state.next);
#if MINOR >= 11
  TOLD_AT("interpreter_threads", PyInterpreterState, threads.head, interpreter_state.threads_head);
#else
  AT("interpreter_threads", PyInterpreterState, tstate_head);
#endif
  TOLD_AT("thread_next", PyThreadState, next, thread_state.next);
  TOLD_AT("thread_id", PyThreadState, thread_id, thread_state.thread_id);
#if MINOR >= 13
  TOLD_AT("thread_frame", PyThreadState, current_frame, thread_state.current_frame);
#elif MINOR >= 11
  AT("thread_frame", PyThreadState, cframe);
  AT("record_frame", _PyCFrame, current_frame);
  AT("record_previous", _PyCFrame, previous);
#else
  AT("thread_frame", PyThreadState, frame);
#endif
}

static void frames(void) {
#if MINOR >= 11
  TOLD_AT("frame_size", _PyInterpreterFrame, localsplus, interpreter_frame.localsplus);
  TOLD_AT("frame_previous", _PyInterpreterFrame, previous, interpreter_frame.previous);
#else
  AT("frame_size", PyFrameObject, f_iblock);
  AT("frame_previous", PyFrameObject, f_back);
  AT("frame_code", PyFrameObject, f_code);
  AT("frame_position", PyFrameObject, f_lasti);
#endif
#if MINOR >= 13
  TOLD_AT("frame_code", _PyInterpreterFrame, f_executable, interpreter_frame.executable);
  TOLD_AT("frame_position", _PyInterpreterFrame, instr_ptr, interpreter_frame.instr_ptr);
#elif MINOR >= 11
  AT("frame_code", _PyInterpreterFrame, f_code);
  AT("frame_position", _PyInterpreterFrame, prev_instr);
#endif
#if MINOR >= 12
  TOLD_AT("frame_mark", _PyInterpreterFrame, owner, interpreter_frame.owner);
#elif MINOR == 11
  AT("frame_mark", _PyInterpreterFrame, is_entry);
#endif
}

static void code(void) {
  TOLD_AT("code_first_line", PyCodeObject, co_firstlineno, code_object.firstlineno);
  TOLD_AT("code_file", PyCodeObject, co_filename, code_object.filename);
#if MINOR >= 11
  TOLD_AT("code_name", PyCodeObject, co_qualname, code_object.qualname);
  TOLD_AT("code_fixed_size", PyCodeObject, co_code_adaptive, code_object.co_code_adaptive);
#else
  AT("code_name", PyCodeObject, co_name);
  VALUE("code_fixed_size", sizeof(PyCodeObject));
#endif
#if MINOR >= 10
  TOLD_AT("code_lines", PyCodeObject, co_linetable, code_object.linetable);
#else
  AT("code_lines", PyCodeObject, co_lnotab);
#endif
#if MINOR >= 12
  AT("code_version", PyCodeObject, co_version);
#endif
#if MINOR >= 14 && defined(Py_GIL_DISABLED)
  TOLD_AT("frame_copy", _PyInterpreterFrame, tlbc_index, interpreter_frame.tlbc_index);
  TOLD_AT("code_copies", PyCodeObject, co_tlbc, code_object.co_tlbc);
  TOLD_AT("code_size", PyCodeObject, co_code_adaptive, code_object.co_code_adaptive);
#elif MINOR >= 12
  AT("code_size", PyCodeObject, co_localsplusnames);
#elif MINOR == 11
  AT("code_size", PyCodeObject, co_weakreflist);
#else
  AT("code_size", PyCodeObject, co_zombieframe);
#endif
}

static void objects(void) {
  TOLD_AT("object_type", PyObject, ob_type, pyobject.ob_type);
  TOLD_AT("object_length", PyVarObject, ob_size, bytes_object.ob_size);
  TOLD_AT("type_name", PyTypeObject, tp_name, type_object.tp_name);
  TOLD_AT("bytes_data", PyBytesObject, ob_sval, bytes_object.ob_sval);
  TOLD_AT("text_length", PyASCIIObject, length, unicode_object.length);
  TOLD_AT("text_state", PyASCIIObject, state, unicode_object.state);
  TOLD("text_ascii_data", sizeof(PyASCIIObject), unicode_object.asciiobject_size);
  VALUE("text_compact_data", sizeof(PyCompactUnicodeObject));
  static PyASCIIObject text = {.state.kind = 1};
  unsigned state;
  memcpy(&state, &text.state, sizeof state);
  VALUE("text_kind_bit", __builtin_ctz(state));
}

int main(void) {
  printf("    (Offsets {");
  VALUE("minor", MINOR);
#ifdef Py_GIL_DISABLED
  VALUE("is_free_threaded", 1);
#endif
  threads();
  frames();
  code();
  objects();
  if (*places) printf(" ..NONE },\n     Offsets {%s ..NONE }),\n", places);
  else printf(" ..NONE }, NONE),\n");
}
