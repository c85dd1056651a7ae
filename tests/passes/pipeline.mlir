// RUN: braze-opt %s --braze-pipeline | braze-opt | FileCheck %s

// Two ops that pass a value through memory become one kernel that needs none.
// CHECK-LABEL: @main
// CHECK-NEXT: braze.kernel(%arg0, %arg1 :
// CHECK-NOT: braze.alloc
// CHECK-NOT: braze.kernel
!buffer = memref<64xf32>
!row = tensor<64xf32>
func.func @main(%in: !buffer, %out: !buffer) {
  %between = braze.alloc : !buffer
  %0 = braze.read %in at 0 by [1] : !buffer -> !row
  %1 = braze.map exp %0 : !row -> !row
  braze.write %1, %between at 0 by [1] : !row -> !buffer
  %2 = braze.read %between at 0 by [1] : !buffer -> !row
  %3 = braze.map neg %2 : !row -> !row
  braze.write %3, %out at 0 by [1] : !row -> !buffer
  return
}
