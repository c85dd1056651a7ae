// RUN: braze-opt %s --braze-simplify | FileCheck %s

!row = tensor<4xf32>
#swap = affine_map<(i, j) -> (j, i)>

// CHECK-LABEL: @views_cancel
// CHECK-NEXT: return %arg0
func.func @views_cancel(%x: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %0 = braze.view %x by #swap : tensor<2x4xf32> -> tensor<4x2xf32>
  %1 = braze.view %0 by #swap {fill = 0.0 : f32} : tensor<4x2xf32> -> tensor<2x4xf32>
  return %1 : tensor<2x4xf32>
}

// The padding of a slice must not show the rest of its source.
// CHECK-LABEL: @padded_slice
// CHECK-COUNT-2: braze.view
func.func @padded_slice(%x: !row) -> !row {
  %0 = braze.view %x by affine_map<(i) -> (i + 1)> : !row -> tensor<2xf32>
  %1 = braze.view %0 by affine_map<(i) -> (i - 1)> {fill = 0.0 : f32} : tensor<2xf32> -> !row
  return %1 : !row
}

// CHECK-LABEL: @view_moves_above_map
// CHECK-NEXT: %[[VIEW:.*]] = braze.view %arg0
// CHECK-NEXT: braze.map exp %[[VIEW]] : tensor<2xf32>
func.func @view_moves_above_map(%x: !row) -> tensor<2xf32> {
  %0 = braze.map exp %x : !row -> !row
  %1 = braze.view %0 by affine_map<(i) -> (2 * i)> : !row -> tensor<2xf32>
  return %1 : tensor<2xf32>
}

// CHECK-LABEL: @unit_factors_and_round_trips
// CHECK-NEXT: return %arg0
func.func @unit_factors_and_round_trips(%x: !row) -> !row {
  %one = braze.constant(1.0 : f32) : tensor<f32>
  %ones = braze.view %one by affine_map<(i) -> ()> : tensor<f32> -> !row
  %0 = braze.map mul %ones, %x : !row, !row -> !row
  %1 = braze.map cast %0 : !row -> tensor<4xf64>
  %2 = braze.map cast %1 : tensor<4xf64> -> !row
  return %2 : !row
}

// Infinities and rounding make these differ from their algebraic equals.
// CHECK-LABEL: @no_algebra
// CHECK: braze.map mul
// CHECK-COUNT-2: braze.map cast
func.func @no_algebra(%x: tensor<4xf64>) -> tensor<4xf64> {
  %zero = braze.constant(0.0 : f64) : tensor<4xf64>
  %0 = braze.map mul %x, %zero : tensor<4xf64>, tensor<4xf64> -> tensor<4xf64>
  %1 = braze.map cast %0 : tensor<4xf64> -> !row
  %2 = braze.map cast %1 : !row -> tensor<4xf64>
  return %2 : tensor<4xf64>
}

// CHECK-LABEL: @common_and_dead_code
// CHECK-NEXT: %[[EXP:.*]] = braze.map exp
// CHECK-NEXT: return %[[EXP]], %[[EXP]]
func.func @common_and_dead_code(%x: !row) -> (!row, !row) {
  %0 = braze.map exp %x : !row -> !row
  %1 = braze.map exp %x : !row -> !row
  %2 = braze.map log %1 : !row -> !row
  return %0, %1 : !row, !row
}

// CHECK-LABEL: @reduction_of_one
// CHECK-NOT: braze.reduce
func.func @reduction_of_one(%x: tensor<4x1xf32>) -> !row {
  %0 = braze.reduce max %x over [1] : tensor<4x1xf32> -> !row
  return %0 : !row
}

// CHECK-LABEL: @half_round_trips
// CHECK-SAME: (%[[X:.*]]: tensor<4xi16>)
// CHECK-NEXT: %[[WIDE:.*]] = braze.map from_bf16 %[[X]]
// CHECK-NEXT: %[[OTHER:.*]] = braze.map to_f16 %[[WIDE]]
// CHECK-NEXT: return %[[X]], %[[OTHER]]
func.func @half_round_trips(%x: tensor<4xi16>) -> (tensor<4xi16>, tensor<4xi16>) {
  %0 = braze.map from_bf16 %x : tensor<4xi16> -> !row
  %1 = braze.map to_bf16 %0 : !row -> tensor<4xi16>
  %2 = braze.map to_f16 %0 : !row -> tensor<4xi16>
  return %1, %2 : tensor<4xi16>, tensor<4xi16>
}
