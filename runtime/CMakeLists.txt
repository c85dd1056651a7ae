braze_layer(braze_runtime arena.cpp cpu/executor.cpp)
