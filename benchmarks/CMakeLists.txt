
# The models, which the tests and the demo use too.
add_library(braze_workloads STATIC agreement.cpp resnet.cpp workloads.cpp)
braze_configure(braze_workloads)
target_link_libraries(braze_workloads PUBLIC Braze::braze)
target_precompile_headers(braze_workloads REUSE_FROM braze_frontend)

braze_program(braze-bench fma_peak.cpp main.cpp measure.cpp)
target_link_libraries(braze-bench PRIVATE braze_workloads nlohmann_json::nlohmann_json)

braze_program(braze-read-rate read_rate.cpp)

find_package(ZLIB REQUIRED)
braze_program(braze-demo demo.cpp fashion_mnist.cpp)
target_link_libraries(braze-demo PRIVATE braze_workloads ZLIB::ZLIB)
