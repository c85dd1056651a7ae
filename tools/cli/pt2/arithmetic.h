#pragma once

#include <ATen/core/ivalue.h>

// Python's arithmetic on the sizes of tensors.
namespace braze::cli {

/// `name` is that of a function of Python's `operator` or `math`, or one of torch's sym_ functions without
/// that prefix. Throws for any other, and on overflow.
c10::IValue calculate(std::string_view name, c10::ArrayRef<c10::IValue> operands);

/// Gives the value of a symbol such as "s0", or of a path such as "L['x'].size()[0]". It may throw.
using Lookup = c10::function_ref<int64_t(const std::string& name)>;

/// Takes an expression in Python's syntax, or as SymPy's srepr writes it.
c10::IValue evaluate(std::string_view expression, Lookup lookup);

}  // namespace braze::cli
