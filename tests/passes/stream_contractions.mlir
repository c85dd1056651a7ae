// RUN: braze-opt %s --braze-stream-contractions | FileCheck %s
// RUN: braze-opt %s --braze-stream-contractions="vector-bytes=64 bf16-pairs" | FileCheck %s --check-prefix=PAIRS

// The weight's bits are viewed, and only then widened.
// CHECK-LABEL: @narrow_weight
// CHECK: %[[BITS:.*]] = braze.view {{.*}} -> tensor<2x128x256xi16>
// CHECK: %[[WEIGHT:.*]] = braze.map from_bf16 %[[BITS]]
// CHECK: %[[PRODUCTS:.*]] = braze.map mul %{{.*}}, %[[WEIGHT]]
// CHECK: braze.reduce sum %[[PRODUCTS]] over [2] {stream = array<i64: 1, 2>}
// PAIRS-LABEL: @narrow_weight
// PAIRS: braze.reduce sum {{.*}} {stream = array<i64: 1, 2>, terms = 0
!loops = tensor<2x128x256xf32>
func.func @narrow_weight(%a: memref<512xi16>, %b: memref<32768xi16>) -> tensor<2x128xf32> {
  %x = braze.read %a at 0 by [256, 1] : memref<512xi16> -> tensor<2x256xi16>
  %w = braze.read %b at 0 by [256, 1] : memref<32768xi16> -> tensor<128x256xi16>
  %wide_x = braze.map from_bf16 %x : tensor<2x256xi16> -> tensor<2x256xf32>
  %wide_w = braze.map from_bf16 %w : tensor<128x256xi16> -> tensor<128x256xf32>
  %lhs = braze.view %wide_x by affine_map<(m, n, k) -> (m, k)> : tensor<2x256xf32> -> !loops
  %rhs = braze.view %wide_w by affine_map<(m, n, k) -> (n, k)> : tensor<128x256xf32> -> !loops
  %0 = braze.contract %lhs, %rhs channels [1, 0] : !loops, !loops -> tensor<2x128xf32>
  return %0 : tensor<2x128xf32>
}

// CHECK-LABEL: @terms_first
// CHECK: braze.reduce sum {{.*}} over [3] {stream = array<i64: 2, 2>} : tensor<4x2x128x64xf32>
// CHECK-COUNT-3: braze.map add
func.func @terms_first(%a: memref<512xf32>, %b: memref<32768xf32>) -> tensor<2x128xf32> {
  %lhs = braze.read %a at 0 by [256, 0, 1] : memref<512xf32> -> !loops
  %rhs = braze.read %b at 0 by [0, 1, 128] : memref<32768xf32> -> !loops
  %0 = braze.contract %lhs, %rhs channels [1, 0] : !loops, !loops -> tensor<2x128xf32>
  return %0 : tensor<2x128xf32>
}

// A packed copy of it costs a call nothing.
// CHECK-LABEL: @steady_weight
// CHECK: braze.contract
func.func @steady_weight(%a: memref<512xf32>, %b: memref<32768xf32> {braze.steady}) -> tensor<2x128xf32> {
  %lhs = braze.read %a at 0 by [256, 0, 1] : memref<512xf32> -> !loops
  %rhs = braze.read %b at 0 by [0, 256, 1] : memref<32768xf32> -> !loops
  %0 = braze.contract %lhs, %rhs channels [1, 0] : !loops, !loops -> tensor<2x128xf32>
  return %0 : tensor<2x128xf32>
}

// The gradient of a first layer with eight features.
// CHECK-LABEL: @few_columns
// CHECK: braze.contract
!tall = tensor<64x8x4096xf32>
func.func @few_columns(%a: memref<262144xf32>, %b: memref<32768xf32>) -> tensor<64x8xf32> {
  %lhs = braze.read %a at 0 by [1, 0, 64] : memref<262144xf32> -> !tall
  %rhs = braze.read %b at 0 by [0, 1, 8] : memref<32768xf32> -> !tall
  %0 = braze.contract %lhs, %rhs channels [1, 0] : !tall, !tall -> tensor<64x8xf32>
  return %0 : tensor<64x8xf32>
}
