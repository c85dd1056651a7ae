#pragma once

#include <Python.h>

#ifdef __cplusplus
extern "C" {
#endif

/// A running frame's locals, cells and value stack are one array. Gives a borrowed entry of it, which may be
/// null.
PyObject* braze_frame_slot(PyFrameObject* frame, int slot);

/// Replaces an entry that is not null, and takes over the reference.
void braze_set_frame_slot(PyFrameObject* frame, int slot, PyObject* object);

/// The offset in bytes of the instruction that the frame is about to run.
int braze_frame_offset(PyFrameObject* frame);

#ifdef __cplusplus
}
#endif
