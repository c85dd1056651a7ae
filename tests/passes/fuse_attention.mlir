// RUN: braze-opt %s --braze-fuse-attention=threads=2 | FileCheck %s
// RUN: braze-opt %s --braze-fuse-attention=gpu | FileCheck %s --check-prefix=GPU

!buffer = memref<2400xf32>
!head = tensor<1x1x300x8xf32>
!rows = tensor<1x1x300xf32>

// Two threads share the one head, and their gradients of its keys are added up.
// CHECK-LABEL: @backward
// CHECK-NOT: braze.map
// CHECK: braze.kernel(%arg0, %arg0, %arg0, %arg0, %arg0, %arg0,
// CHECK: braze.attention {{.*}} -> (tensor<1x1x300x8xf32>, tensor<1x2x300x8xf32>, tensor<1x2x300x8xf32>)
// CHECK: braze.reduce sum
// GPU-LABEL: @backward
// GPU: %[[PLAIN:.*]] = braze.map neg
// GPU-NEXT: braze.write %[[PLAIN]]
func.func @backward(%in: !buffer, %out: !buffer) {
  %x = braze.read %in at 0 by [0, 0, 8, 1] : !buffer -> !head
  %r = braze.read %in at 0 by [0, 0, 1] : !buffer -> !rows
  %p = braze.map neg %x : !head -> !head
  %0:3 = braze.attention %x, %x, %x, %x, %r, %r, %p, %p, %p {scale = 1.0}
      : (!head, !head, !head, !head, !rows, !rows, !head, !head, !head) -> (!head, !head, !head)
  braze.write %0#1, %out at 0 by [2400, 2400, 8, 1] : !head -> !buffer
  return
}
