#pragma once

namespace braze::python {

/// Teaches libbraze to release the GIL, and to find the user's line.
void register_interpreter();

}  // namespace braze::python
