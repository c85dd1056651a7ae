add_executable(braze-opt braze_opt.cpp)
braze_configure(braze-opt)
target_link_libraries(braze-opt PRIVATE braze_passes)
target_precompile_headers(braze-opt REUSE_FROM braze_ir)
