#pragma once

#include <pybind11/pybind11.h>

#include <braze/internal/call.h>

namespace braze::python {

/// It keeps no object that could refer back to it, since the garbage collector cannot look inside one.
struct Function {
  std::shared_ptr<internal::Function> shared;
  pybind11::object open;
};

}  // namespace braze::python
