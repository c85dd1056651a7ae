// RUN: braze-opt %s --braze-remove-dead-writes | FileCheck %s

// CHECK-LABEL: @overwritten
// CHECK-NEXT: braze.write %arg1
// CHECK-NEXT: return
func.func @overwritten(%part: tensor<3xf32>, %all: tensor<8xf32>, %b: memref<8xf32>) {
  %0 = braze.map exp %part : tensor<3xf32> -> tensor<3xf32>
  braze.write %0, %b at 1 by [2] : tensor<3xf32> -> memref<8xf32>
  braze.write %all, %b at 0 by [1] : tensor<8xf32> -> memref<8xf32>
  return
}

// CHECK-LABEL: @in_the_gaps
// CHECK-COUNT-2: braze.write
func.func @in_the_gaps(%odd: tensor<3xf32>, %even: tensor<4xf32>, %b: memref<8xf32>) {
  braze.write %odd, %b at 1 by [2] : tensor<3xf32> -> memref<8xf32>
  braze.write %even, %b at 0 by [2] : tensor<4xf32> -> memref<8xf32>
  return
}

// CHECK-LABEL: @not_kept
// CHECK-NEXT: return
func.func @not_kept(%v: tensor<8xf32>, %b: memref<8xf32> {braze.scratch}) {
  %t = braze.alloc : memref<8xf32>
  braze.write %v, %t at 0 by [1] : tensor<8xf32> -> memref<8xf32>
  braze.write %v, %b at 0 by [1] : tensor<8xf32> -> memref<8xf32>
  return
}

// CHECK-LABEL: @seen_if_the_call_fails
// CHECK-NEXT: braze.write
// CHECK-NEXT: braze.call
// CHECK-NEXT: braze.write
func.func @seen_if_the_call_fails(%v: tensor<8xf32>, %b: memref<8xf32>) {
  braze.write %v, %b at 0 by [1] : tensor<8xf32> -> memref<8xf32>
  braze.call "check" id 0 writes []
  braze.write %v, %b at 0 by [1] : tensor<8xf32> -> memref<8xf32>
  return
}
