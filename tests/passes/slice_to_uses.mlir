// RUN: braze-opt %s --braze-slice-to-uses --mlir-print-local-scope | FileCheck %s

// CHECK-LABEL: @every_fourth_row
// CHECK: braze.view %arg0 by affine_map<(d0, d1) -> (d0 * 4 + 1, d1)>
// CHECK: braze.map exp {{.*}} -> tensor<2x6xf32>
// CHECK: braze.reduce sum {{.*}} -> tensor<2xf32>
func.func @every_fourth_row(%x: tensor<8x6xf32>) -> tensor<2xf32> {
  %0 = braze.map exp %x : tensor<8x6xf32> -> tensor<8x6xf32>
  %1 = braze.reduce sum %0 over [1] : tensor<8x6xf32> -> tensor<8xf32>
  %2 = braze.view %1 by affine_map<(d0) -> (d0 * 4 + 1)> : tensor<8xf32> -> tensor<2xf32>
  return %2 : tensor<2xf32>
}

// CHECK-LABEL: @other_rows_for_each_user
// CHECK: braze.map exp %arg0
func.func @other_rows_for_each_user(%x: tensor<8xf32>) -> (tensor<2xf32>, tensor<2xf32>) {
  %0 = braze.map exp %x : tensor<8xf32> -> tensor<8xf32>
  %1 = braze.view %0 by affine_map<(d0) -> (d0)> : tensor<8xf32> -> tensor<2xf32>
  %2 = braze.view %0 by affine_map<(d0) -> (d0 + 2)> : tensor<8xf32> -> tensor<2xf32>
  return %1, %2 : tensor<2xf32>, tensor<2xf32>
}
