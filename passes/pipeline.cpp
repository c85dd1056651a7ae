#include "passes/passes.h"

namespace braze::passes {

llvm::ArrayRef<Pass> pipeline() {
  static constexpr Pass kSimplify{
      "simplify", "Fold views and identities, share equal values, drop unused ones", simplify};
  static constexpr std::array kPipeline{
      Pass{"forward-writes", "Replace reads by the values that were written", forward_writes},
      Pass{"remove-dead-writes", "Drop writes that nobody can see", remove_dead_writes},
      kSimplify,
      Pass{"simplify-contractions", "Drop taps that meet only padding; turn thin contractions into loops",
           simplify_contractions},
      kSimplify,
      Pass{"legalize-views", "Store what a view cannot address directly", legalize_views},
      Pass{"assign-layouts", "Choose dim orders and register tiles; pad and pack operands", assign_layouts,
           true},
      Pass{"fuse", "Group ops into kernels", fuse, true},
      Pass{"prepare-weights", "Run kernels on steady arguments only when those change", prepare_weights},
      Pass{"form-bands", "Run chains of kernels on blocks that fit the cache", form_bands},
      Pass{"lift-offsets", "Let kernels that differ only in their offsets share code", lift_offsets},
      Pass{"plan-memory", "Place temporaries in the arena", plan_memory},
  };
  return kPipeline;
}

llvm::ArrayRef<Pass> placing_passes() {
  return pipeline().drop_until([](const Pass& pass) { return pass.needs_addresses; });
}

}  // namespace braze::passes
