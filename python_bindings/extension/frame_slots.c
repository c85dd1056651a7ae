// All that Braze takes from CPython's internal headers, which are not valid C++.
#define Py_BUILD_CORE_MODULE
#include "python_bindings/extension/frame_slots.h"

#if PY_VERSION_HEX < 0x030b0000

#include <frameobject.h>

PyObject* braze_frame_slot(PyFrameObject* frame, int slot) { return frame->f_localsplus[slot]; }

void braze_set_frame_slot(PyFrameObject* frame, int slot, PyObject* object) {
  Py_SETREF(frame->f_localsplus[slot], object);
}

int braze_frame_offset(PyFrameObject* frame) { return 2 * frame->f_lasti; }

#else

#include <internal/pycore_frame.h>

int braze_frame_offset(PyFrameObject* frame) { return PyFrame_GetLasti(frame); }

#if PY_VERSION_HEX < 0x030e0000

PyObject* braze_frame_slot(PyFrameObject* frame, int slot) { return frame->f_frame->localsplus[slot]; }

void braze_set_frame_slot(PyFrameObject* frame, int slot, PyObject* object) {
  Py_SETREF(frame->f_frame->localsplus[slot], object);
}

#else

#include <internal/pycore_interpframe.h>
#include <internal/pycore_stackref.h>

PyObject* braze_frame_slot(PyFrameObject* frame, int slot) {
  const _PyStackRef entry = frame->f_frame->localsplus[slot];
  return PyStackRef_IsNull(entry) || PyStackRef_IsTaggedInt(entry) ? NULL
                                                                   : PyStackRef_AsPyObjectBorrow(entry);
}

void braze_set_frame_slot(PyFrameObject* frame, int slot, PyObject* object) {
  const _PyStackRef old = frame->f_frame->localsplus[slot];
  frame->f_frame->localsplus[slot] = PyStackRef_FromPyObjectSteal(object);
  PyStackRef_CLOSE(old);
}

#endif
#endif
