#pragma once

#include <set>

namespace braze::runtime {

using Processors = std::set<int>;

/// Where the threads that this one starts should run: its own processors or, if OpenMP has bound it to the
/// first of its places, all the places. Never empty.
Processors processors_for_helpers();

/// Moves the calling thread. If the system refuses, it stays where it is.
void run_on(const Processors& processors);

}  // namespace braze::runtime
