// RUN: braze-opt %s --braze-legalize-views | FileCheck %s

#shift = affine_map<(i) -> (i - 1)>

// CHECK-LABEL: @padded_twice
// CHECK: %[[INNER:.*]] = braze.view
// CHECK: braze.write %[[INNER]], %[[BUFFER:.*]] at
// CHECK: %[[STORED:.*]] = braze.read %[[BUFFER]]
// CHECK: braze.view %[[STORED]]
func.func @padded_twice(%b: memref<4xf32>) {
  %0 = braze.read %b at 0 by [1] : memref<4xf32> -> tensor<4xf32>
  %1 = braze.view %0 by #shift {fill = 0.0 : f32} : tensor<4xf32> -> tensor<6xf32>
  %2 = braze.view %1 by #shift {fill = 1.0 : f32} : tensor<6xf32> -> tensor<8xf32>
  return
}

// CHECK-LABEL: @padded_constant
// CHECK: %[[STORED:.*]] = braze.read
// CHECK: braze.view %[[STORED]]
func.func @padded_constant() {
  %0 = braze.constant(1.0 : f32) : tensor<4xf32>
  %1 = braze.view %0 by #shift {fill = 0.0 : f32} : tensor<4xf32> -> tensor<6xf32>
  return
}
