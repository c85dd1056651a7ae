// RUN: braze-opt %s --split-input-file --verify-diagnostics

func.func @f() {
  // expected-error @below {{lies before the arena}}
  %0 = braze.alloc at -64 : memref<8xf32>
  return
}

// -----

func.func @f(%b: memref<8xf32>) {
  // expected-error @below {{needs the buffer's element type}}
  %0 = braze.read %b at 0 by [1] : memref<8xf32> -> tensor<8xi32>
  return
}

// -----

func.func @f(%b: memref<8xf32>) {
  // expected-error @below {{needs one stride for each dim}}
  %0 = braze.read %b at 0 by [1] : memref<8xf32> -> tensor<2x4xf32>
  return
}

// -----

func.func @f(%b: memref<8xf32>) {
  // expected-error @below {{needs at least one element}}
  %0 = braze.read %b at 0 by [1] : memref<8xf32> -> tensor<0xf32>
  return
}

// -----

func.func @f(%b: memref<8xf32>, %t: tensor<2x4xf32>) {
  // expected-error @below {{reaches outside the buffer}}
  braze.write %t, %b at 1 by [4, 1] : tensor<2x4xf32> -> memref<8xf32>
  return
}

// -----

func.func @f(%b: memref<8xf32>) {
  // expected-error @below {{writes a buffer that it lacks}}
  braze.call "f" id 0 writes [1] (%b : memref<8xf32>)
  return
}

// -----

func.func @f(%b: memref<8xf32>) {
  // expected-error @below {{needs one block argument for each buffer}}
  braze.kernel(%b : memref<8xf32>) {
  ^bb0(%x: memref<9xf32>):
  }
  return
}

// -----

func.func @f(%b: memref<8xf32>) {
  // expected-error @below {{writes nothing}}
  braze.kernel(%b : memref<8xf32>) {
  ^bb0(%x: memref<8xf32>):
  }
  return
}

// -----

func.func @f(%b: memref<8xf32>) {
  // expected-error @below {{may hold only reads, writes and values}}
  braze.kernel(%b : memref<8xf32>) {
  ^bb0(%x: memref<8xf32>):
    %0 = braze.alloc : memref<8xf32>
    %1 = braze.constant(0.0 : f32) : tensor<8xf32>
    braze.write %1, %x at 0 by [1] : tensor<8xf32> -> memref<8xf32>
  }
  return
}

// -----

func.func @f() {
  // expected-error @below {{needs a value of the element type}}
  %0 = braze.constant(1 : i32) : tensor<2x4xf32>
  return
}

// -----

func.func @f() {
  // expected-error @below {{needs a map from its position to one index}}
  %0 = braze.iota affine_map<(i) -> (i)> : tensor<2x4xi32>
  return
}

// -----

func.func @f(%t: tensor<2x4xf32>) {
  // expected-error @below {{needs a result and a fill of the source's element type}}
  %0 = braze.view %t by affine_map<(i, j) -> (i, j)> {fill = 0 : i32} : tensor<2x4xf32> -> tensor<2x4xf32>
  return
}

// -----

func.func @f(%t: tensor<2x4xf32>) {
  // expected-error @below {{without nested divisions}}
  %0 = braze.view %t by affine_map<(i) -> (0, (i floordiv 2) mod 3)> : tensor<2x4xf32> -> tensor<8xf32>
  return
}

// -----

func.func @f(%t: tensor<2x4xf32>) {
  // expected-error @below {{needs a fill, a linear map and a positive dilation}}
  %0 = braze.view %t by affine_map<(i, j) -> (i, j)> {dilation = array<i64: 1, 2>} : tensor<2x4xf32> -> tensor<2x4xf32>
  return
}

// -----

func.func @f(%t: tensor<2x4xf32>) {
  // expected-error @below {{reaches outside the source and has no fill}}
  %0 = braze.view %t by affine_map<(i, j) -> (i, j + 1)> : tensor<2x4xf32> -> tensor<2x4xf32>
  return
}

// -----

func.func @f(%t: tensor<2x4xf32>) {
  // expected-error @below {{needs 2 operands}}
  %0 = braze.map add %t : tensor<2x4xf32> -> tensor<2x4xf32>
  return
}

// -----

func.func @f(%t: tensor<2x4xf32>) {
  // expected-error @below {{needs operands of the result's shape}}
  %0 = braze.map neg %t : tensor<2x4xf32> -> tensor<8xf32>
  return
}

// -----

func.func @f(%t: tensor<2x4xf32>) {
  // expected-error @below {{has operands of mismatched types}}
  %0 = braze.map select %t, %t, %t : tensor<2x4xf32>, tensor<2x4xf32>, tensor<2x4xf32> -> tensor<2x4xf32>
  return
}

// -----

func.func @f(%t: tensor<2x4xi32>) {
  // expected-error @below {{does not apply to 'i32'}}
  %0 = braze.map exp %t : tensor<2x4xi32> -> tensor<2x4xi32>
  return
}

// -----

func.func @f(%t: tensor<2x4xf32>) {
  // expected-error @below {{has the wrong result type}}
  %0 = braze.map lt %t, %t : tensor<2x4xf32>, tensor<2x4xf32> -> tensor<2x4xf32>
  return
}

// -----

func.func @f(%t: tensor<2x4xf32>) {
  // expected-error @below {{needs an order that lists each dim once}}
  %0 = braze.map neg %t {order = array<i64: 1, 1>} : tensor<2x4xf32> -> tensor<2x4xf32>
  return
}

// -----

func.func @f(%t: tensor<2x4xf32>) {
  // expected-error @below {{needs increasing axes}}
  %0 = braze.reduce sum %t over [1, 0] : tensor<2x4xf32> -> tensor<f32>
  return
}

// -----

func.func @f(%t: tensor<2x4xf32>) {
  // expected-error @below {{needs a result like its input without the axes}}
  %0 = braze.reduce sum %t over [1] : tensor<2x4xf32> -> tensor<4xf32>
  return
}

// -----

func.func @f(%t: tensor<4xi16>) {
  // expected-error @below {{does not apply to 'i16'}}
  %0 = braze.map neg %t : tensor<4xi16> -> tensor<4xi16>
  return
}

// -----

func.func @f(%t: tensor<4xf64>) {
  // expected-error @below {{does not apply to 'f64'}}
  %0 = braze.map to_bf16 %t : tensor<4xf64> -> tensor<4xi16>
  return
}

// -----

func.func @f(%t: tensor<4xi1>) {
  // expected-error @below {{does not apply to booleans}}
  %0 = braze.reduce max %t over [0] : tensor<4xi1> -> tensor<i1>
  return
}

// -----

func.func @f(%t: tensor<2x4xi64>) {
  // expected-error @below {{one float type or i32 throughout}}
  %0 = braze.contract %t, %t channels [0, 1] : tensor<2x4xi64>, tensor<2x4xi64> -> tensor<2xi64>
  return
}

// -----

func.func @f(%t: tensor<2x4xf32>) {
  // expected-error @below {{or words of its terms}}
  %0 = braze.contract %t, %t channels [0, 1] {terms = 0 : i32} : tensor<2x4xf32>, tensor<2x4xf32> -> tensor<2xf32>
  return
}

// -----

func.func @f(%t: tensor<2x4xf32>) {
  // expected-error @below {{can stream only a sum of trailing dims}}
  %0 = braze.reduce sum %t over [0] {stream = array<i64: 0, 0>} : tensor<2x4xf32> -> tensor<4xf32>
  return
}

// -----

func.func @f(%t: tensor<2x4xf32>) {
  // expected-error @below {{can take terms only as pairs of its type}}
  %0 = braze.reduce sum %t over [1] {stream = array<i64: 0, 1>, terms = 1 : i32} : tensor<2x4xf32> -> tensor<2xf32>
  return
}

// -----

func.func @f(%t: tensor<2x4xf32>) {
  // expected-error @below {{needs a result with the operands' leading dims}}
  %0 = braze.contract %t, %t channels [0, 1] : tensor<2x4xf32>, tensor<2x4xf32> -> tensor<4xf32>
  return
}

// -----

func.func @f(%t: tensor<2x4xf32>) {
  // expected-error @below {{needs two channel dims}}
  %0 = braze.contract %t, %t channels [1, 0] : tensor<2x4xf32>, tensor<2x4xf32> -> tensor<2xf32>
  return
}

// -----

func.func @f(%t: tensor<2x4xf32>) {
  // expected-error @below {{needs a dot dim that is summed}}
  %0 = braze.contract %t, %t channels [0, 1] {dot = 0} : tensor<2x4xf32>, tensor<2x4xf32> -> tensor<2xf32>
  return
}

// -----

func.func @f(%a: memref<8xf32>, %b: memref<8xf32>, %c: memref<4xi64>) {
  braze.kernel(%a, %b, %c : memref<8xf32>, memref<8xf32>, memref<4xi64>) {
  ^bb0(%x: memref<8xf32>, %y: memref<8xf32>, %z: memref<4xi64>):
    // expected-error @below {{needs i64 offsets just for a gather or a scatter}}
    braze.move gather [4] %x [0, 1] to %y [0, 1] : memref<8xf32>, memref<8xf32>
  }
  return
}

// -----

func.func @f(%a: memref<8xf64>, %b: memref<8xf32>, %c: memref<4xi64>) {
  braze.kernel(%a, %b, %c : memref<8xf64>, memref<8xf32>, memref<4xi64>) {
  ^bb0(%x: memref<8xf64>, %y: memref<8xf32>, %z: memref<4xi64>):
    // expected-error @below {{needs buffers of one element type}}
    braze.move running_sum [4] %x [0, 1] to %y [0, 1] : memref<8xf64>, memref<8xf32>
  }
  return
}

// -----

func.func @f(%a: memref<8xf32>, %b: memref<8xf32>, %c: memref<4xi64>) {
  braze.kernel(%a, %b, %c : memref<8xf32>, memref<8xf32>, memref<4xi64>) {
  ^bb0(%x: memref<8xf32>, %y: memref<8xf32>, %z: memref<4xi64>):
    // expected-error @below {{needs a dim, and elements that can be added}}
    braze.move running_sum [] %x [0] to %y [0] : memref<8xf32>, memref<8xf32>
  }
  return
}

// -----

func.func @f(%a: memref<8xf32>, %b: memref<8xf32>, %c: memref<4xi64>) {
  braze.kernel(%a, %b, %c : memref<8xf32>, memref<8xf32>, memref<4xi64>) {
  ^bb0(%x: memref<8xf32>, %y: memref<8xf32>, %z: memref<4xi64>):
    // expected-error @below {{needs placements of its rank inside its buffers}}
    braze.move scatter [4] %x [0, 1] to %y [0, 0] by %z [1, 1] : memref<8xf32>, memref<8xf32>, memref<4xi64>
  }
  return
}

// -----

func.func @f(%a: memref<8xf32>, %b: memref<8xf32>, %c: memref<4xi64>) {
  // expected-error @below {{may hold nothing beside a move}}
  braze.kernel(%a, %b, %c : memref<8xf32>, memref<8xf32>, memref<4xi64>) {
  ^bb0(%x: memref<8xf32>, %y: memref<8xf32>, %z: memref<4xi64>):
    braze.move running_sum [4] %x [0, 1] to %y [0, 1] : memref<8xf32>, memref<8xf32>
    %0 = braze.constant(0.0 : f32) : tensor<f32>
  }
  return
}

// -----

func.func @f(%a: memref<8xf32>) {
  // expected-error @below {{needs its condition in a first buffer of i32}}
  braze.kernel(%a : memref<8xf32>) attributes {conditional} {
  ^bb0(%x: memref<8xf32>):
    braze.move running_sum [4] %x [0, 1] to %x [4, 1] : memref<8xf32>, memref<8xf32>
  }
  return
}

// -----

func.func @f(%a: memref<8xf32>) {
  // expected-error @below {{needs counts, and a shift for each buffer and count}}
  braze.kernel(%a : memref<8xf32>) attributes {band = 0, counts = array<i64: 2>} {
  ^bb0(%x: memref<8xf32>):
    braze.move running_sum [4] %x [0, 1] to %x [4, 1] : memref<8xf32>, memref<8xf32>
  }
  return
}

// -----

func.func @f(%a: tensor<2x3x4xf32>) {
  // expected-error @below {{needs the operands and results of a forward or a backward pass}}
  %0 = braze.attention %a, %a {scale = 1.0} : (tensor<2x3x4xf32>, tensor<2x3x4xf32>) -> tensor<2x3x4xf32>
  return
}

// -----

func.func @f(%a: tensor<2x3x4xf32>) {
  // expected-error @below {{for each knob}}
  %0 = braze.contract %a, %a channels [1, 0] {knobs = array<i64: 1>} : tensor<2x3x4xf32>, tensor<2x3x4xf32> -> tensor<2x3xf32>
  return
}

// -----

func.func @f(%a: memref<8xf32>) {
  // expected-error @below {{needs a start for each buffer}}
  braze.kernel(%a : memref<8xf32>) attributes {starts = array<i64: 1, 2>} {
  ^bb0(%x: memref<8xf32>):
    braze.move running_sum [4] %x [0, 1] to %x [4, 1] : memref<8xf32>, memref<8xf32>
  }
  return
}

// -----

func.func @f(%a: tensor<2x3x4xf32>) {
  // expected-error @below {{needs a query, a key and a value of four dims of floats}}
  %0:2 = braze.attention %a, %a, %a, %a, %a {scale = 1.0} : (tensor<2x3x4xf32>, tensor<2x3x4xf32>, tensor<2x3x4xf32>, tensor<2x3x4xf32>, tensor<2x3x4xf32>) -> (tensor<2x3x4xf32>, tensor<2x3x4xf32>)
  return
}

// -----

!head = tensor<1x2x3x4xf32>
func.func @f(%a: !head) {
  // expected-error @below {{has operands or results of mismatched types}}
  %0:2 = braze.attention %a, %a, %a, %a, %a {scale = 1.0} : (!head, !head, !head, !head, !head) -> (!head, !head)
  return
}

// -----

!head = tensor<1x2x3x600xf32>
!rows = tensor<1x2x3xf32>
func.func @f(%a: !head, %r: !rows) {
  // expected-error @below {{has too many features}}
  %0:2 = braze.attention %a, %a, %a, %a, %r {scale = 1.0} : (!head, !head, !head, !head, !rows) -> (!head, !rows)
  return
}
