braze_program(braze-example train.cpp)
