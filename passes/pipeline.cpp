#include "passes/passes.h"

namespace braze::passes {
namespace {

constexpr Pass kForwardWrites{"forward-writes", "Replace reads by the values that were written",
                              forward_writes};
constexpr Pass kRemoveDeadWrites{"remove-dead-writes", "Drop writes that nobody can see", remove_dead_writes};
constexpr Pass kSimplify{"simplify", "Fold views and identities, share equal values, drop unused ones",
                         simplify};
constexpr Pass kFuseAttention{"fuse-attention", "Make attention one kernel or, for a GPU, its plain ops",
                              fuse_attention};
constexpr Pass kLegalizeViews{"legalize-views", "Store what a view cannot address directly", legalize_views};
constexpr Pass kAssignLayouts{"assign-layouts", "Choose dim orders and register tiles; pad and pack operands",
                              assign_layouts, true};
constexpr Pass kFuse{"fuse", "Group ops into kernels", fuse, true};
constexpr Pass kPrepareWeights{"prepare-weights", "Run kernels on steady arguments only when those change",
                               prepare_weights};
constexpr Pass kPlanMemory{"plan-memory", "Place temporaries in the arena", plan_memory};

}  // namespace

llvm::ArrayRef<Pass> pipeline() {
  static constexpr std::array kPipeline{
      kForwardWrites,
      kRemoveDeadWrites,
      kSimplify,
      Pass{"slice-to-uses", "Compute only the rows that are looked at", slice_to_uses},
      kFuseAttention,
      Pass{"stream-contractions", "Read the weight of few rows once, as it is stored", stream_contractions},
      Pass{"simplify-contractions", "Drop taps that meet only padding; turn thin contractions into loops",
           simplify_contractions},
      kSimplify,
      Pass{"pack-terms", "Put narrow factors into the words that one instruction takes", pack_terms},
      kLegalizeViews,
      kAssignLayouts,
      kFuse,
      kPrepareWeights,
      Pass{"form-bands", "Run chains of kernels on blocks that fit the cache", form_bands},
      Pass{"lift-offsets", "Let kernels that differ only in their offsets share code", lift_offsets},
      kPlanMemory,
  };
  return kPipeline;
}

llvm::ArrayRef<Pass> gpu_pipeline() {
  static constexpr std::array kPipeline{
      kFuseAttention,
      Pass{"call-libraries", "Hand matmuls and convolutions to the GPU's libraries", call_libraries},
      kForwardWrites,
      kRemoveDeadWrites,
      kSimplify,
      Pass{"share-copies", "Copy a value for the libraries only once; drop calls that nobody needs",
           share_copies},
      Pass{"write-in-place", "Have a library write a result where the caller wants it", write_in_place},
      kLegalizeViews,
      kAssignLayouts,
      kFuse,
      kPrepareWeights,
      Pass{"band-rows", "Run a reduction of rows and its users in one launch", band_rows},
      Pass{"lower-checks", "Let a failed check stop the later kernels without the host", lower_checks},
      Pass{"finish-reductions", "Run small kernels on a reduction's results in its launch",
           finish_reductions},
      Pass{"join-launches", "Run independent kernels in one launch", join_launches},
      Pass{"branch-calls", "Run calls whose results are needed late beside the others", branch_calls},
      kPlanMemory,
  };
  return kPipeline;
}

llvm::ArrayRef<Pass> placing_passes() {
  return pipeline().drop_until([](const Pass& pass) { return pass.needs_addresses; });
}

}  // namespace braze::passes
