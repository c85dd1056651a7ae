// RUN: braze-opt %s --braze-forward-writes --mlir-print-local-scope | FileCheck %s

// CHECK-LABEL: @transposed_slice
// CHECK: %[[VIEW:.*]] = braze.view %arg0 by affine_map<(d0, d1) -> (d1, d0 + 1)>
// CHECK: return %[[VIEW]]
func.func @transposed_slice(%v: tensor<2x4xf32>, %b: memref<8xf32>) -> tensor<3x2xf32> {
  braze.write %v, %b at 0 by [4, 1] : tensor<2x4xf32> -> memref<8xf32>
  %0 = braze.read %b at 1 by [1, 4] : memref<8xf32> -> tensor<3x2xf32>
  return %0 : tensor<3x2xf32>
}

// Joining dims is not a linear map.
// CHECK-LABEL: @flattened
// CHECK: %[[READ:.*]] = braze.read
// CHECK-NEXT: return %[[READ]], %[[READ]]
func.func @flattened(%v: tensor<2x4xf32>, %b: memref<8xf32>) -> (tensor<8xf32>, tensor<8xf32>) {
  braze.write %v, %b at 0 by [4, 1] : tensor<2x4xf32> -> memref<8xf32>
  %0 = braze.read %b at 0 by [1] : memref<8xf32> -> tensor<8xf32>
  %1 = braze.read %b at 0 by [1] : memref<8xf32> -> tensor<8xf32>
  return %0, %1 : tensor<8xf32>, tensor<8xf32>
}

// CHECK-LABEL: @partly_overwritten
// CHECK: braze.read %arg2 at 0
// CHECK: braze.view %arg0 by affine_map<(d0) -> (d0 + 4)>
func.func @partly_overwritten(%v: tensor<8xf32>, %w: tensor<2xf32>, %b: memref<8xf32>) {
  braze.write %v, %b at 0 by [1] : tensor<8xf32> -> memref<8xf32>
  braze.write %w, %b at 1 by [1] : tensor<2xf32> -> memref<8xf32>
  %0 = braze.read %b at 0 by [1] : memref<8xf32> -> tensor<4xf32>
  %1 = braze.read %b at 4 by [1] : memref<8xf32> -> tensor<4xf32>
  return
}

// CHECK-LABEL: @written_by_a_call
// CHECK: braze.call
// CHECK-NEXT: braze.read
func.func @written_by_a_call(%v: tensor<8xf32>, %b: memref<8xf32>) {
  braze.write %v, %b at 0 by [1] : tensor<8xf32> -> memref<8xf32>
  braze.call "aten::cumsum_" id 0 writes [0] (%b : memref<8xf32>)
  %0 = braze.read %b at 0 by [1] : memref<8xf32> -> tensor<8xf32>
  return
}

// CHECK-LABEL: @row_among_zeros
// CHECK-NOT: braze.read
// CHECK: braze.view {{.*}} by affine_map<(d0, d1) -> (d0 - 1, d1)> {fill = 0.000000e+00 : f32} : tensor<1x4xf32>
func.func @row_among_zeros(%v: tensor<4xf32>, %b: memref<12xf32>) -> tensor<3x4xf32> {
  %zeros = braze.constant(0.0 : f32) : tensor<3x4xf32>
  braze.write %zeros, %b at 0 by [4, 1] : tensor<3x4xf32> -> memref<12xf32>
  braze.write %v, %b at 4 by [1] : tensor<4xf32> -> memref<12xf32>
  %0 = braze.read %b at 0 by [4, 1] : memref<12xf32> -> tensor<3x4xf32>
  %1 = braze.map neg %0 : tensor<3x4xf32> -> tensor<3x4xf32>
  return %1 : tensor<3x4xf32>
}
