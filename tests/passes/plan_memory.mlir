// RUN: braze-opt %s --braze-plan-memory | FileCheck %s

// The third buffer reuses the first; the fourth does not fit the gap that the third leaves.
// CHECK: braze.alloc at 0 : memref<20xf32>
// CHECK: braze.alloc at 128 : memref<8xf32>
// CHECK: braze.alloc at 0 : memref<8xf64>
// CHECK: braze.alloc at 192 : memref<100xi1>
func.func @chain() {
  %a = braze.alloc : memref<20xf32>
  %b = braze.alloc : memref<8xf32>
  %c = braze.alloc : memref<8xf64>
  %d = braze.alloc : memref<100xi1>
  braze.call "f" id 0 writes [0, 1] (%a, %b : memref<20xf32>, memref<8xf32>)
  braze.call "g" id 1 writes [1, 2] (%b, %c, %d : memref<8xf32>, memref<8xf64>, memref<100xi1>)
  return
}
