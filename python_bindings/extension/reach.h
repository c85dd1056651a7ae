#pragma once

#include <Python.h>

#include <c10/util/FunctionRef.h>

// What native code can get at through the objects that it is given.
namespace braze::python {

/// Whether its class adds only Python code and attributes to `object`.
bool is_plain_instance(PyObject* object);

/// Visits the object if it is a number, or else those that native containers and iterators lead to from
/// there.
void for_each_number_within(PyObject* object, c10::function_ref<void(PyObject*)> visit);

/// False for an iterator that computes with its items, as that of `map` does.
bool only_hands_on(PyObject* iterable);

}  // namespace braze::python
