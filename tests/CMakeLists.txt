find_package(GTest REQUIRED)

# The layers without LibTorch.
add_executable(braze-core-tests
  codegen/knobs_test.cpp codegen/layers.cpp codegen/targets_test.cpp ir/index_test.cpp ir/size_test.cpp
  runtime/executor_test.cpp runtime/resources_test.cpp frontend/account_test.cpp ../frontend/capture/account.cpp)
braze_configure(braze-core-tests)
target_link_libraries(braze-core-tests PRIVATE braze_codegen braze_passes GTest::gmock_main)
target_precompile_headers(braze-core-tests REUSE_FROM braze_ir)
add_test(NAME core COMMAND braze-core-tests)

# Compiled against eager, through the public API.
add_executable(braze-tests
  codegen/contraction_test.cpp codegen/math_test.cpp codegen/random_program_test.cpp cuda/compile_test.cpp
  frontend/api_test.cpp frontend/backward_test.cpp frontend/capture_test.cpp frontend/errors_test.cpp
  frontend/export_test.cpp frontend/host_memory_test.cpp frontend/lowering/rules_test.cpp frontend/replay_test.cpp
  frontend/settings_test.cpp frontend/threads_test.cpp frontend/training_test.cpp support/lockstep.cpp
  support/main.cpp tools/readers_test.cpp)
braze_configure(braze-tests)
target_link_libraries(braze-tests PRIVATE braze_commands braze_workloads GTest::gmock)
target_compile_definitions(braze-tests PRIVATE BRAZE_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")
target_precompile_headers(braze-tests PRIVATE <torch/torch.h> <torch/script.h> <gmock/gmock.h>)
# Tests spend their time in LibTorch and in generated code; unoptimised, they build much sooner.
target_compile_options(braze-tests PRIVATE -O0)
add_test(NAME eager COMMAND braze-tests)

add_test(NAME shared-dispatch-key COMMAND braze-tests --claim-dispatch-key
  --gtest_filter=Api.*:Backward.*:Capture.*:HostMemory.*:Replay.*)

if(BRAZE_SANITIZE STREQUAL "thread")
  # It cannot see OpenMP's barriers, so kernels get one thread.
  add_test(NAME caller-threads COMMAND braze-tests --threads=1 --gtest_filter=*Thread*)
  add_test(NAME library-threads COMMAND braze-core-tests --gtest_filter=Executor.*)
  set_tests_properties(caller-threads library-threads PROPERTIES LABELS threads)
endif()

set(kernel_tests --gtest_filter=Contraction.*:Math.*:RandomProgram.*)
add_test(NAME more-threads-than-cores COMMAND braze-tests --threads=7 ${kernel_tests})
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  add_test(NAME avx2 COMMAND braze-tests ${kernel_tests})
  set_tests_properties(avx2 PROPERTIES ENVIRONMENT BRAZE_CPU=x86-64-v3)
endif()

if(TARGET braze_cuda_headers AND NOT BRAZE_SANITIZE)
  add_subdirectory(cuda)
endif()

if(BRAZE_BUILD_PYTHON)
  find_package(Python REQUIRED COMPONENTS Interpreter)
  add_test(NAME python COMMAND Python::Interpreter -m pytest --quiet WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  add_test(NAME conformance COMMAND Python::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/conformance/run.py
    --dtypes float32 --samples 3)
  add_test(NAME fuzz COMMAND Python::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/conformance/fuzz.py --programs 300)
  add_test(NAME conformance-with-changing-sizes COMMAND Python::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/conformance/run.py
    --changing-sizes --dtypes float32 --samples 1 --every 4)
  add_test(NAME fuzz-with-changing-sizes COMMAND Python::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/conformance/fuzz.py
    --changing-sizes --programs 100)
  set(python_tests python conformance fuzz conformance-with-changing-sizes fuzz-with-changing-sizes)
  add_custom_target(braze-for-pytest DEPENDS braze_extension braze-command)
  if(TARGET braze-emulator)
    add_dependencies(braze-for-pytest braze-emulator)
    add_test(NAME emulated-conformance COMMAND Python::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/conformance/run.py
      --library emulated --dtypes float32 --samples 1 --every 4)
    add_test(NAME emulated-fuzz COMMAND Python::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/conformance/fuzz.py
      --library emulated --programs 100 --processes 2)
    list(APPEND python_tests emulated-conformance emulated-fuzz)
  endif()
  if(TARGET braze-emulator-aten)
    set(emulated Python::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/cuda/emulated.py)
    add_test(NAME emulated-tensors COMMAND ${emulated} -m pytest --quiet check_emulated.py tensors
      WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/cuda)
    add_test(NAME emulated-tensor-conformance COMMAND ${emulated} ${CMAKE_CURRENT_SOURCE_DIR}/conformance/run.py
      --device cuda --dtypes float32 --samples 1 --every 4)
    add_test(NAME emulated-tensor-fuzz COMMAND ${emulated} ${CMAKE_CURRENT_SOURCE_DIR}/conformance/fuzz.py
      --device cuda --programs 200)
    add_test(NAME emulated-fuzz-with-changing-sizes COMMAND ${emulated} ${CMAKE_CURRENT_SOURCE_DIR}/conformance/fuzz.py
      --device cuda --changing-sizes --programs 60)
    list(APPEND python_tests
      emulated-tensors emulated-tensor-conformance emulated-tensor-fuzz emulated-fuzz-with-changing-sizes)
  endif()
  set_tests_properties(${python_tests} PROPERTIES ENVIRONMENT PYTHONPATH=${PROJECT_BINARY_DIR}/python TIMEOUT 3000)
endif()

find_program(BRAZE_LIT NAMES lit llvm-lit HINTS ${LLVM_TOOLS_BINARY_DIR} REQUIRED)
add_test(NAME lit COMMAND ${BRAZE_LIT} --verbose ${CMAKE_CURRENT_SOURCE_DIR}
  --path ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} --path ${LLVM_TOOLS_BINARY_DIR} -Doutput=${CMAKE_CURRENT_BINARY_DIR}/lit)

add_test(NAME benchmark COMMAND braze-bench --rounds 1 house-mlp)
set_tests_properties(benchmark PROPERTIES PASS_REGULAR_EXPRESSION "\"graphs\":1,\"graph_breaks\":0")

find_program(BRAZE_GCC g++)
find_program(BRAZE_CLANG NAMES clang++-22 clang++)
foreach(compiler GCC CLANG)
  if(BRAZE_${compiler})
    string(TOLOWER installed-${compiler} name)
    add_test(NAME ${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/install/run ${PROJECT_BINARY_DIR} ${BRAZE_${compiler}})
  endif()
endforeach()
