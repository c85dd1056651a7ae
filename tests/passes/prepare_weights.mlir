// RUN: braze-opt %s --braze-pipeline | FileCheck %s

// The packed copy of steady weights is kept, outside the arena.
// CHECK-LABEL: @steady
// CHECK: braze.alloc at 0 {prepared}
// CHECK: braze.kernel{{.*}} attributes {prepares}
// CHECK-NOT: prepares
// CHECK: braze.contract
!loops = tensor<20x32x24xf32>
func.func @steady(%x: memref<480xf32> {braze.steady}, %w: memref<768xf32> {braze.steady}, %out: memref<640xf32>) {
  %lhs = braze.read %x at 0 by [24, 0, 1] : memref<480xf32> -> !loops
  %rhs = braze.read %w at 0 by [0, 24, 1] : memref<768xf32> -> !loops
  %y = braze.contract %lhs, %rhs channels [1, 0] : !loops, !loops -> tensor<20x32xf32>
  braze.write %y, %out at 0 by [32, 1] : tensor<20x32xf32> -> memref<640xf32>
  return
}

// CHECK-LABEL: @changing
// CHECK-NOT: prepare{{[sd]}}
func.func @changing(%x: memref<480xf32> {braze.steady}, %w: memref<768xf32>, %out: memref<640xf32>) {
  %lhs = braze.read %x at 0 by [24, 0, 1] : memref<480xf32> -> !loops
  %rhs = braze.read %w at 0 by [0, 24, 1] : memref<768xf32> -> !loops
  %y = braze.contract %lhs, %rhs channels [1, 0] : !loops, !loops -> tensor<20x32xf32>
  braze.write %y, %out at 0 by [32, 1] : tensor<20x32xf32> -> memref<640xf32>
  return
}
