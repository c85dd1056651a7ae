#pragma once

#include "codegen/library/package.h"

namespace braze::codegen {

/// Lists the graph's conditions and output shapes as the runtime takes them.
void write_formulas(const SymbolicGraph& graph, runtime::Variant& variant);

/// Throws unless the variants serve the ends of all ranges, and the sizes along each. A range without a
/// stated end is tried as far as twice its hint. The library checks each call again.
void require_coverage(const runtime::Interface& interface, ir::Ints hints);

}  // namespace braze::codegen
