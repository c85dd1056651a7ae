// RUN: braze-opt %s --braze-pack-terms | FileCheck %s --check-prefix=NONE
// RUN: braze-opt %s --braze-pack-terms="i16-pairs" | FileCheck %s --check-prefix=PAIRS
// RUN: braze-opt %s --braze-pack-terms="i16-pairs byte-quads" | FileCheck %s --check-prefix=QUADS

// NONE: braze.reduce sum
// NONE-NOT: braze.contract
// PAIRS: braze.contract {{.*}} {terms = 1 : i32} : tensor<20x24x17xi32>
// The second factor is made unsigned, and that is undone.
// QUADS: %[[SUMS:.*]] = braze.contract {{.*}} {terms = 3 : i32} : tensor<20x24x9xi32>
// QUADS: braze.map sub %[[SUMS]]
!loops = tensor<20x24x33xi32>
func.func @bytes(%a: memref<660xi8>, %b: memref<792xi8>) -> tensor<20x24xi32> {
  %x = braze.read %a at 0 by [33, 1] : memref<660xi8> -> tensor<20x33xi8>
  %w = braze.read %b at 0 by [33, 1] : memref<792xi8> -> tensor<24x33xi8>
  %wide_x = braze.map cast %x : tensor<20x33xi8> -> tensor<20x33xi32>
  %wide_w = braze.map cast %w : tensor<24x33xi8> -> tensor<24x33xi32>
  %lhs = braze.view %wide_x by affine_map<(m, n, k) -> (m, k)> : tensor<20x33xi32> -> !loops
  %rhs = braze.view %wide_w by affine_map<(m, n, k) -> (n, k)> : tensor<24x33xi32> -> !loops
  %0 = braze.contract %lhs, %rhs channels [1, 0] : !loops, !loops -> tensor<20x24xi32>
  return %0 : tensor<20x24xi32>
}
