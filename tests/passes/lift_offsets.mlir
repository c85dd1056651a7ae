// RUN: braze-opt %s --braze-fuse --braze-lift-offsets | FileCheck %s

// CHECK: braze.kernel{{.*}} {starts = array<i64: 40, 8>}
// CHECK: braze.read {{.*}} at 7 by [-1]
// CHECK: braze.write {{.*}} at 0 by [1]
func.func @slice(%in: memref<64xf32>, %out: memref<16xf32>) {
  %x = braze.read %in at 47 by [-1] : memref<64xf32> -> tensor<8xf32>
  braze.write %x, %out at 8 by [1] : tensor<8xf32> -> memref<16xf32>
  return
}
