// RUN: braze-opt %s --braze-fuse --braze-form-bands="threads=2" | FileCheck %s

!matrix = tensor<1024x512xf32>
!buffer = memref<524288xf32>

// Each row needs only its own sum, so the exponentials wait in a block of 128 rows.
// CHECK-LABEL: @rows
// CHECK: braze.alloc {per_thread = 65536 : i64}
// CHECK: braze.kernel{{.*}} {band = 0 : i64, counts = array<i64: 8>, shifts = array<i64: 65536, 0, 0>}
// CHECK: braze.reduce sum {{.*}} -> tensor<128xf32>
// CHECK: braze.kernel{{.*}} {band = 0 : i64, counts = array<i64: 8>, shifts = array<i64: 0, 0, 65536>}
func.func @rows(%in: !buffer, %out: !buffer) {
  %x = braze.read %in at 0 by [512, 1] : !buffer -> !matrix
  %e = braze.map exp %x : !matrix -> !matrix
  %sums = braze.reduce sum %e over [1] : !matrix -> tensor<1024xf32>
  %spread = braze.view %sums by affine_map<(i, j) -> (i)> : tensor<1024xf32> -> !matrix
  %y = braze.map div %e, %spread : !matrix, !matrix -> !matrix
  braze.write %y, %out at 0 by [512, 1] : !matrix -> !buffer
  return
}

// The first block would need the last.
// CHECK-LABEL: @reversed
// CHECK-NOT: band
func.func @reversed(%in: !buffer, %out: !buffer) {
  %x = braze.read %in at 0 by [512, 1] : !buffer -> !matrix
  %e = braze.map exp %x : !matrix -> !matrix
  %flipped = braze.view %e by affine_map<(i, j) -> (1023 - i, j)> : !matrix -> !matrix
  %y = braze.map div %e, %flipped : !matrix, !matrix -> !matrix
  braze.write %y, %out at 0 by [512, 1] : !matrix -> !buffer
  return
}
