braze_layer(braze_passes
  assign_layouts.cpp digits.cpp form_bands.cpp forward_writes.cpp fuse.cpp fuse_attention.cpp legalize_views.cpp
  lift_offsets.cpp narrow.cpp pack_terms.cpp pipeline.cpp plan_memory.cpp prepare_weights.cpp remove_dead_writes.cpp simplify.cpp
  simplify_contractions.cpp slice_to_uses.cpp stream_contractions.cpp tile_model.cpp
  bands/band.cpp bands/slicing.cpp fusion/groups.cpp fusion/merge.cpp fusion/outline.cpp fusion/recompute.cpp
  gpu/band_rows.cpp gpu/branch_calls.cpp gpu/call_libraries.cpp gpu/convolution.cpp gpu/finish_reductions.cpp
  gpu/join_launches.cpp gpu/lower_checks.cpp gpu/matmul.cpp gpu/share_copies.cpp gpu/write_in_place.cpp
  layout/contraction.cpp layout/copies.cpp layout/reshapes.cpp layout/winograd.cpp layout/winograd_plan.cpp
  layout/winograd_transforms.cpp)
target_link_libraries(braze_passes PUBLIC braze_ir)
target_precompile_headers(braze_passes REUSE_FROM braze_ir)
