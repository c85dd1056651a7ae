// RUN: braze-opt %s --braze-call-libraries | FileCheck %s --check-prefix=CALL
// RUN: braze-opt %s --braze-share-copies | FileCheck %s --check-prefix=SHARE
// RUN: braze-opt %s --braze-gpu-pipeline=gpu | FileCheck %s --check-prefix=ALL

// A transposed operand is used where it lies; one with gaps in both dims is copied.
// CALL-LABEL: @matmul
// CALL: braze.write %{{.*}}, %[[COPY:.*]] at 0 by [5, 1]
// CALL: braze.call "matmul" {{.*}}(%arg0, %[[COPY]], %{{.*}} :
// CALL-NOT: braze.contract
func.func @matmul(%a: memref<12xf32>, %b: memref<40xf32>, %c: memref<15xf32>) {
  %0 = braze.read %a at 0 by [1, 0, 3] : memref<12xf32> -> tensor<3x5x4xf32>
  %1 = braze.read %b at 0 by [0, 2, 10] : memref<40xf32> -> tensor<3x5x4xf32>
  %2 = braze.contract %0, %1 channels [1, 0] : tensor<3x5x4xf32>, tensor<3x5x4xf32> -> tensor<3x5xf32>
  braze.write %2, %c at 0 by [5, 1] : tensor<3x5xf32> -> memref<15xf32>
  return
}

// SHARE-LABEL: @copies
// SHARE: braze.write %{{.*}}, %[[COPY:.*]] at
// SHARE-NOT: braze.write
// SHARE: id 0 {{.*}}(%[[COPY]], %arg1
// SHARE-NOT: braze.write
// SHARE: id 1 {{.*}}(%[[COPY]], %arg1
// SHARE-NOT: id 2
// SHARE: return
func.func @copies(%x: memref<4xf32>, %y: memref<4xf32>) {
  %a = braze.alloc : memref<4xf32>
  %b = braze.alloc : memref<4xf32>
  %unused = braze.alloc : memref<4xf32>
  %0 = braze.read %x at 0 by [1] : memref<4xf32> -> tensor<4xf32>
  braze.write %0, %a at 0 by [1] : tensor<4xf32> -> memref<4xf32>
  braze.call "matmul" id 0 writes [1] {braze.settings = array<i64>} (%a, %y : memref<4xf32>, memref<4xf32>)
  braze.write %0, %b at 0 by [1] : tensor<4xf32> -> memref<4xf32>
  braze.call "matmul" id 1 writes [1] {braze.settings = array<i64>} (%b, %y : memref<4xf32>, memref<4xf32>)
  braze.call "matmul" id 2 writes [1] {braze.settings = array<i64>} (%b, %unused : memref<4xf32>, memref<4xf32>)
  return
}

// ALL-LABEL: @rows
// ALL: braze.alloc at 0 {per_thread = 8 : i64}
// ALL: braze.kernel{{.*}}band = 0 : i64, counts = array<i64: 8>
// ALL: braze.kernel{{.*}}band = 0 : i64, counts = array<i64: 8>
func.func @rows(%x: memref<8192xf32>, %y: memref<8192xf32>) {
  %0 = braze.read %x at 0 by [128, 1] : memref<8192xf32> -> tensor<64x128xf32>
  %1 = braze.reduce max %0 over [1] : tensor<64x128xf32> -> tensor<64xf32>
  %2 = braze.view %1 by affine_map<(d0, d1) -> (d0)> : tensor<64xf32> -> tensor<64x128xf32>
  %3 = braze.map sub %0, %2 : tensor<64x128xf32>, tensor<64x128xf32> -> tensor<64x128xf32>
  braze.write %3, %y at 0 by [128, 1] : tensor<64x128xf32> -> memref<8192xf32>
  return
}

// The two updates wait for the check, and then share a launch.
// ALL-LABEL: @check
// ALL-SAME: %[[STATUS:[a-z0-9]*]]: memref<2xi32>)
// ALL: braze.kernel(%[[STATUS]], %arg0 {{.*}} {conditional}
// ALL: braze.kernel(%[[STATUS]], %arg1 {{.*}} {conditional}
// ALL: braze.kernel(%[[STATUS]], %arg2 {{.*}} {braze.joins, conditional}
func.func @check(%verdict: memref<1xi32>, %a: memref<4xf32>, %b: memref<9xf32>) {
  braze.call "check" id 3 writes [] (%verdict : memref<1xi32>)
  %0 = braze.constant(1.0 : f32) : tensor<4xf32>
  braze.write %0, %a at 0 by [1] : tensor<4xf32> -> memref<4xf32>
  %1 = braze.constant(2.0 : f32) : tensor<9xf32>
  braze.write %1, %b at 0 by [1] : tensor<9xf32> -> memref<9xf32>
  return
}

// A launch that nothing waits for goes with the next.
// ALL-LABEL: @sinks
// ALL: braze.call "matmul"
// ALL: braze.kernel(%arg1 : memref<4xf32>) {{{$}}
// ALL: braze.kernel(%arg0 {{.*}} {braze.joins}
func.func @sinks(%a: memref<3xf32>, %b: memref<4xf32>) {
  %0 = braze.constant(1.0 : f32) : tensor<3xf32>
  braze.write %0, %a at 0 by [1] : tensor<3xf32> -> memref<3xf32>
  braze.call "matmul" id 0 writes [0] {braze.settings = array<i64>} (%b : memref<4xf32>)
  %1 = braze.read %b at 0 by [1] : memref<4xf32> -> tensor<4xf32>
  %2 = braze.map neg %1 : tensor<4xf32> -> tensor<4xf32>
  braze.write %2, %b at 0 by [1] : tensor<4xf32> -> memref<4xf32>
  return
}

// A kernel that needs nothing of a library call joins the launch before it. None passes a call of the host.
// ALL-LABEL: @joins
// ALL: braze.kernel(%arg0
// ALL: braze.kernel(%arg2 {{.*}} {braze.joins}
// ALL: braze.call "matmul"
// ALL: braze.kernel(%arg1 : memref<4xf32>) {{{$}}
// ALL: braze.call "aten::sort"
// ALL: braze.kernel(%arg3 : memref<4xf32>) {{{$}}
func.func @joins(%a: memref<4xf32>, %b: memref<4xf32>, %c: memref<4xf32>, %d: memref<4xf32>) {
  %0 = braze.constant(1.0 : f32) : tensor<4xf32>
  braze.write %0, %a at 0 by [1] : tensor<4xf32> -> memref<4xf32>
  braze.call "matmul" id 0 writes [1] {braze.settings = array<i64>} (%a, %b : memref<4xf32>, memref<4xf32>)
  %1 = braze.read %b at 0 by [1] : memref<4xf32> -> tensor<4xf32>
  %2 = braze.map neg %1 : tensor<4xf32> -> tensor<4xf32>
  braze.write %2, %b at 0 by [1] : tensor<4xf32> -> memref<4xf32>
  %3 = braze.constant(2.0 : f32) : tensor<3xf32>
  braze.write %3, %c at 0 by [1] : tensor<3xf32> -> memref<4xf32>
  braze.call "aten::sort" id 0 writes [0] (%a : memref<4xf32>)
  braze.write %3, %d at 0 by [1] : tensor<3xf32> -> memref<4xf32>
  return
}

// What both sides of a call need is computed twice, unless that would load more.
// ALL-LABEL: @recomputed
// ALL-COUNT-1: braze.alloc
// ALL-NOT: braze.alloc
// ALL: braze.call
// ALL-NOT: braze.map add
// ALL: braze.map erf
// ALL-NOT: braze.map add
// ALL: return
func.func @recomputed(%a: memref<64xf32>, %b: memref<64xf32>, %first: memref<64xf32>, %second: memref<64xf32>) {
  %x = braze.read %a at 0 by [1] : memref<64xf32> -> tensor<64xf32>
  %y = braze.read %b at 0 by [1] : memref<64xf32> -> tensor<64xf32>
  %0 = braze.map neg %x : tensor<64xf32> -> tensor<64xf32>
  %erf = braze.map erf %0 : tensor<64xf32> -> tensor<64xf32>
  %sum = braze.map add %x, %y : tensor<64xf32>, tensor<64xf32> -> tensor<64xf32>
  %1 = braze.map mul %erf, %sum : tensor<64xf32>, tensor<64xf32> -> tensor<64xf32>
  braze.write %1, %first at 0 by [1] : tensor<64xf32> -> memref<64xf32>
  braze.call "other" id 0 writes []
  %2 = braze.map sub %erf, %sum : tensor<64xf32>, tensor<64xf32> -> tensor<64xf32>
  braze.write %2, %second at 0 by [1] : tensor<64xf32> -> memref<64xf32>
  return
}

// A library writes its result where it is wanted, unless that memory is read meanwhile.
// ALL-LABEL: @in_place
// ALL: braze.call "matmul" id 0 {{.*}}(%arg0, %arg1 :
// ALL: braze.call "matmul" id 1 {{.*}}(%arg2, %{{[0-9]+}} :
// ALL: braze.kernel({{.*}}%arg2
func.func @in_place(%x: memref<4xf32>, %y: memref<4xf32>, %z: memref<4xf32>) {
  %a = braze.alloc : memref<4xf32>
  %b = braze.alloc : memref<4xf32>
  braze.call "matmul" id 0 writes [1] {braze.settings = array<i64>} (%x, %a : memref<4xf32>, memref<4xf32>)
  %0 = braze.read %a at 0 by [1] : memref<4xf32> -> tensor<4xf32>
  braze.write %0, %y at 0 by [1] : tensor<4xf32> -> memref<4xf32>
  braze.call "matmul" id 1 writes [1] {braze.settings = array<i64>} (%z, %b : memref<4xf32>, memref<4xf32>)
  %1 = braze.read %b at 0 by [1] : memref<4xf32> -> tensor<4xf32>
  braze.write %1, %z at 0 by [1] : tensor<4xf32> -> memref<4xf32>
  return
}

// What is computed from each column's sum alone goes with the sums. What needs another column's does not.
// ALL-LABEL: @finishes
// ALL: braze.reduce sum
// ALL: braze.kernel({{.*}}%arg1 {{.*}} {braze.finishes}
// ALL-NOT: braze.finishes
// ALL: return
func.func @finishes(%x: memref<8192xf32>, %roots: memref<8xf32>, %reversed: memref<8xf32>) {
  %0 = braze.read %x at 0 by [8, 1] : memref<8192xf32> -> tensor<1024x8xf32>
  %1 = braze.reduce sum %0 over [0] : tensor<1024x8xf32> -> tensor<8xf32>
  %2 = braze.map sqrt %1 : tensor<8xf32> -> tensor<8xf32>
  braze.write %2, %roots at 0 by [1] : tensor<8xf32> -> memref<8xf32>
  %3 = braze.view %1 by affine_map<(d0) -> (6 - d0)> : tensor<8xf32> -> tensor<7xf32>
  %4 = braze.map neg %3 : tensor<7xf32> -> tensor<7xf32>
  braze.write %4, %reversed at 0 by [1] : tensor<7xf32> -> memref<8xf32>
  return
}

// Only the call whose result none of the next two needs runs beside them.
// ALL-LABEL: @beside
// ALL: id 0 writes [1] {braze.beside,
// ALL-NOT: braze.beside
// ALL: return
func.func @beside(%x: memref<4xf32>, %late: memref<4xf32>, %a: memref<4xf32>, %b: memref<4xf32>) {
  braze.call "matmul" id 0 writes [1] {braze.settings = array<i64>} (%x, %late : memref<4xf32>, memref<4xf32>)
  braze.call "matmul" id 1 writes [1] {braze.settings = array<i64>} (%x, %a : memref<4xf32>, memref<4xf32>)
  braze.call "matmul" id 2 writes [1] {braze.settings = array<i64>} (%a, %b : memref<4xf32>, memref<4xf32>)
  braze.call "matmul" id 3 writes [1] {braze.settings = array<i64>} (%late, %b : memref<4xf32>, memref<4xf32>)
  return
}
