// RUN: braze-opt %s --braze-simplify-contractions | FileCheck %s

// CHECK-LABEL: @one_row
// CHECK: %[[PRODUCTS:.*]] = braze.map mul
// CHECK: braze.reduce sum %[[PRODUCTS]] over [2]
!thin = tensor<1x8x16xf32>
func.func @one_row(%a: memref<16xf32>, %b: memref<128xf32>) -> tensor<1x8xf32> {
  %lhs = braze.read %a at 0 by [16, 0, 1] : memref<16xf32> -> !thin
  %rhs = braze.read %b at 0 by [0, 16, 1] : memref<128xf32> -> !thin
  %0 = braze.contract %lhs, %rhs channels [1, 0] : !thin, !thin -> tensor<1x8xf32>
  return %0 : tensor<1x8xf32>
}

// On an image of one pixel, only the middle one of three taps meets data.
// CHECK-LABEL: @dead_taps
// CHECK: braze.contract {{.*}} : tensor<4x8x1x1x16xf32>, tensor<4x8x1x1x16xf32> -> tensor<4x8x1xf32>
!loops = tensor<4x8x1x3x16xf32>
func.func @dead_taps(%a: memref<64xf32>, %b: memref<384xf32>) -> tensor<4x8x1xf32> {
  %x = braze.read %a at 0 by [16, 1, 1] : memref<64xf32> -> tensor<4x16x1xf32>
  %lhs = braze.view %x by affine_map<(n, o, p, t, c) -> (n, c, p + t - 1)> {fill = 0.0 : f32} : tensor<4x16x1xf32> -> !loops
  %rhs = braze.read %b at 0 by [0, 48, 0, 1, 3] : memref<384xf32> -> !loops
  %0 = braze.contract %lhs, %rhs channels [1, 4] {batch = 0} : !loops, !loops -> tensor<4x8x1xf32>
  return %0 : tensor<4x8x1xf32>
}

// CHECK-LABEL: @long_sum
// CHECK: %[[PIECES:.*]] = braze.contract {{.*}} channels [2, 1] : tensor<10x8x16x500xf32>
// CHECK: braze.reduce sum %[[PIECES]] over [0]
!long = tensor<8x16x5000xf32>
func.func @long_sum(%a: memref<40000xf32>, %b: memref<80000xf32>) -> tensor<8x16xf32> {
  %lhs = braze.read %a at 0 by [1, 0, 8] : memref<40000xf32> -> !long
  %rhs = braze.read %b at 0 by [0, 1, 16] : memref<80000xf32> -> !long
  %0 = braze.contract %lhs, %rhs channels [1, 0] : !long, !long -> tensor<8x16xf32>
  return %0 : tensor<8x16xf32>
}
