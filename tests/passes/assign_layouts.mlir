// RUN: braze-opt %s --braze-assign-layouts | FileCheck %s
// RUN: braze-opt %s --braze-assign-layouts="vector-bytes=64 vector-registers=32" | FileCheck %s --check-prefix=WIDE

#window = affine_map<(n, o, p, t, c) -> (n, c, p + t - 1)>

// The images are copied, the weights are packed in panels, and the sum follows the convolution.
// CHECK-LABEL: @channels_last
// CHECK: braze.write {{.*}} by [32, 1, 384] : tensor<12x32x30xf32>
// CHECK: braze.write {{.*}} : tensor<4x3x32x16xf32>
// CHECK: braze.contract {{.*}} channels [1, 4] {batch = 0 : i64, columns = 16 : i64, order = array<i64: 2, 0, 1>}
// CHECK: braze.map add {{.*}} {order = array<i64: 2, 0, 1>}
// WIDE-LABEL: @channels_last
// WIDE: braze.contract {{.*}} columns = 64
!channels_last = tensor<12x64x30x3x32xf32>
func.func @channels_last(%images: memref<11520xf32>, %weights: memref<6144xf32>, %out: memref<23040xf32>) {
  %x = braze.read %images at 0 by [960, 30, 1] : memref<11520xf32> -> tensor<12x32x30xf32>
  %lhs = braze.view %x by #window {fill = 0.0 : f32} : tensor<12x32x30xf32> -> !channels_last
  %rhs = braze.read %weights at 0 by [0, 96, 0, 1, 3] : memref<6144xf32> -> !channels_last
  %y = braze.contract %lhs, %rhs channels [1, 4] {batch = 0} : !channels_last, !channels_last -> tensor<12x64x30xf32>
  %old = braze.read %out at 0 by [1920, 30, 1] : memref<23040xf32> -> tensor<12x64x30xf32>
  %sum = braze.map add %old, %y : tensor<12x64x30xf32>, tensor<12x64x30xf32> -> tensor<12x64x30xf32>
  braze.write %sum, %out at 0 by [1920, 30, 1] : tensor<12x64x30xf32> -> memref<23040xf32>
  return
}

// One image gets its padding stored.
// CHECK-LABEL: @one_image
// CHECK: braze.alloc : memref<1024xf32>
// CHECK-NOT: fill
// CHECK: braze.contract
!one_image = tensor<1x64x30x3x32xf32>
func.func @one_image(%images: memref<960xf32>, %weights: memref<6144xf32>, %out: memref<1920xf32>) {
  %x = braze.read %images at 0 by [960, 30, 1] : memref<960xf32> -> tensor<1x32x30xf32>
  %lhs = braze.view %x by #window {fill = 0.0 : f32} : tensor<1x32x30xf32> -> !one_image
  %rhs = braze.read %weights at 0 by [0, 96, 0, 1, 3] : memref<6144xf32> -> !one_image
  %y = braze.contract %lhs, %rhs channels [1, 4] {batch = 0} : !one_image, !one_image -> tensor<1x64x30xf32>
  %old = braze.read %out at 0 by [1920, 30, 1] : memref<1920xf32> -> tensor<1x64x30xf32>
  %sum = braze.map add %old, %y : tensor<1x64x30xf32>, tensor<1x64x30xf32> -> tensor<1x64x30xf32>
  braze.write %sum, %out at 0 by [1920, 30, 1] : tensor<1x64x30xf32> -> memref<1920xf32>
  return
}

// Ten channels would waste lanes, so the images go innermost.
// CHECK-LABEL: @few_channels
// CHECK: braze.contract {{.*}} channels [0, 1] {{.*}} order = array<i64: 2, 1, 0>}
!few_channels = tensor<64x10x30x3x10xf32>
func.func @few_channels(%images: memref<19200xf32>, %weights: memref<300xf32>, %out: memref<19200xf32>) {
  %x = braze.read %images at 0 by [300, 30, 1] : memref<19200xf32> -> tensor<64x10x30xf32>
  %lhs = braze.view %x by #window {fill = 0.0 : f32} : tensor<64x10x30xf32> -> !few_channels
  %rhs = braze.read %weights at 0 by [0, 30, 0, 1, 3] : memref<300xf32> -> !few_channels
  %y = braze.contract %lhs, %rhs channels [1, 4] {batch = 0} : !few_channels, !few_channels -> tensor<64x10x30xf32>
  %old = braze.read %out at 0 by [300, 30, 1] : memref<19200xf32> -> tensor<64x10x30xf32>
  %sum = braze.map add %old, %y : tensor<64x10x30xf32>, tensor<64x10x30xf32> -> tensor<64x10x30xf32>
  braze.write %sum, %out at 0 by [300, 30, 1] : tensor<64x10x30xf32> -> memref<19200xf32>
  return
}
