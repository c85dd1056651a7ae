// RUN: braze-opt %s --braze-fuse --split-input-file --verify-diagnostics

// expected-error @below {{a graph takes only buffers and returns nothing}}
func.func @takes_a_tensor(%x: tensor<4xf32>) {
  return
}

// -----

// expected-error @below {{a graph is a function of one block}}
func.func private @declaration()

// -----

func.func @not_legalized(%b: memref<8xf32>) {
  %0 = braze.constant(1.0 : f32) : tensor<4xf32>
  // expected-error @below {{run --braze-legalize-views first}}
  %1 = braze.view %0 by affine_map<(i) -> (i - 1)> {fill = 0.0 : f32} : tensor<4xf32> -> tensor<8xf32>
  braze.write %1, %b at 0 by [1] : tensor<8xf32> -> memref<8xf32>
  return
}
