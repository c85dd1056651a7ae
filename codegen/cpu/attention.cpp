// Attention by blocks, in memory that does not grow with the sequence. A block of scores has a row for each
// key, and the queries in the lanes, so that the softmax never has to combine the lanes of a vector.
#include <mlir/Dialect/Vector/IR/VectorOps.h>

#include "codegen/cpu/block_product.h"
#include "codegen/cpu/kernel.h"
#include "codegen/cpu/transpose.h"
#include "codegen/math_functions.h"
#include "codegen/scalar_rules.h"
#include "passes/tile_model.h"

namespace braze::codegen {
namespace {

namespace arith = mlir::arith;
using ir::AttentionOp;
using ir::MapKind;
using ir::Size;

// A backward pass adds to the gradients of all keys for each block of queries, and so likes long ones.
constexpr int64_t kBytesOfLongBlock = 56 << 10;
constexpr int64_t kTileRows = BlockProduct::kTileRows;
constexpr int64_t kPanelVectors = 2;
constexpr int64_t kPositionDim = 2;
constexpr int64_t kFeatureDim = 3;

/// Up to a block of the queries or the keys of one head.
struct Span {
  Value batch;
  Value head;
  Value first;
  Value count;
};

/// Cuts `size` into even blocks of about `most` or fewer, in multiples of `unit`.
int64_t block_length(Size size, int64_t most, int64_t unit) {
  const int64_t length =
      size.is_constant() ? ir::ceil_div(size.pinned(), ir::ceil_div(size.pinned(), most)) : most;
  return ir::round_up(length, unit);
}

int64_t queries_in_block(const KernelWriter& writer) {
  AttentionOp op = writer.body().attention;
  const AttentionOp::Sizes sizes = op.sizes();
  const int64_t item_bytes = ir::bytes_of(ir::element_of(op.getResult(0)));
  int64_t most = passes::kAttentionBlock;
  if (op.is_backward() && op.getResult(1).getType() == op.operand(AttentionOp::kKey).getType())
    most = std::clamp(kBytesOfLongBlock / (larger(sizes.features, sizes.mixed).pinned() * item_bytes), most,
                      2 * most);
  return block_length(sizes.queries, most, kPanelVectors * writer.target().vector_bytes / item_bytes);
}

/// What both directions do with blocks.
class Blocks {
 public:
  Blocks(const Frame& frame, const KernelWriter& writer)
      : frame_(frame),
        emit_(frame.emit()),
        body_(writer.body()),
        op_(body_.attention),
        sizes_(op_.sizes()),
        key_heads_(ir::shape_of(op_.operand(AttentionOp::kKey))[1]),
        element_(ir::element_of(op_.getResult(0))),
        width_(emit_.vector_bytes() / ir::bytes_of(element_)),
        panel_(kPanelVectors * width_),
        mixed_vectors_(writer.target().vector_registers / 8),
        query_block_(queries_in_block(writer)),
        key_block_(block_length(sizes_.keys, passes::kAttentionBlock, kTileRows)),
        keys_(block_of(key_block_, sizes_.features)),
        values_(block_of(key_block_, sizes_.mixed)),
        scores_(block_of(key_block_, query_block_)) {
    if (op_.getMasked() && mask().access.stride(3) == 1 && mask().access.stride(2) != 0)
      mask_block_ = block_of(key_block_, query_block_);
  }

 protected:
  const Transfer& input(size_t position) const {
    return *std::ranges::find(body_.loads, op_.operand(position), &Transfer::value);
  }
  const Transfer& output(unsigned position) const {
    return *std::ranges::find(body_.stores, Value(op_.getResult(position)), &Transfer::value);
  }
  const Transfer& mask() const { return input(op_.input_count() - 1); }

  Value apply(MapKind kind, const Values& inputs) const { return emit_map(emit_, kind, inputs, element_); }
  Value number(double value, int64_t width) const {
    return emit_.number(mlir::VectorType::get({width}, element_), value);
  }
  /// For a difference from the largest score, or from the logarithm of the sum.
  Value weight_of(Value difference) const {
    return element_.isF32() ? softmax_exp_float32(emit_, difference) : apply(MapKind::Exp, {difference});
  }
  Value zero() const { return emit_.index(0); }

  Block block_of(Size rows, Size columns) const {
    return {emit_, element_, ir::round_up(rows.pinned(), kTileRows), ir::round_up(columns.pinned(), width_)};
  }
  Pointer row_of_numbers() const { return emit_scratch(emit_, element_, query_block_); }

  Span queries_at(Value batch, Value head, Value block) const {
    const Value first = emit_.multiply(block, query_block_);
    return {batch, head, first, emit_.min(emit_.subtract(emit_.index(sizes_.queries), first), query_block_)};
  }

  /// Calls `body(row, feature, position, lanes)` for each vector of some rows of a tensor.
  void for_features(const Transfer& tensor, const Span& span,
                    llvm::function_ref<void(Value, Value, const Position&, const Lanes&)> body) const {
    const Size features = ir::shape_of(tensor.value).back();
    emit_.loop(zero(), span.count, 1, [&](Value row) {
      for_each_vector(emit_, kFeatureDim, features, width_, zero(), emit_.index(features),
                      [&](Value feature, const Lanes& lanes) {
                        body(row, feature, {span.batch, span.head, emit_.add(span.first, row), feature},
                             lanes);
                      });
    });
  }

  /// Rows that lie far apart would crowd into a few cache sets.
  void stage(const Transfer& tensor, const Span& span, const Block& block) const {
    for_features(tensor, span, [&](Value row, Value feature, const Position& position, const Lanes& lanes) {
      store_vector(emit_, block.at(emit_, row, feature),
                   load(emit_, frame_.pointer(tensor), tensor.access, position, lanes));
    });
  }

  void clear(const Block& block, Value first_row, Value row_end) const {
    emit_.loop(
        emit_.multiply(first_row, block.pitch), emit_.multiply(row_end, block.pitch), width_,
        [&](Value offset) { store_vector(emit_, block.start.plus(emit_, offset), number(0, width_)); });
  }

  void clear_sums(const Block& sums, const Span& queries) const {
    clear(sums, zero(),
          emit_.min(emit_.add(queries.count, kTileRows), ir::round_up(query_block_, kTileRows)));
  }

  /// Into both blocks. Zeros fill the last panel.
  void stage_queries(const Transfer& tensor, const Span& queries, const Block& block,
                     const Block& transposed) const {
    const Value padded = emit_.multiply(emit_.divide(emit_.add(queries.count, panel_ - 1), panel_), panel_);
    stage(tensor, queries, block);
    clear(block, queries.count, padded);
    emit_transpose(emit_, emit_.vector_bytes(), {block.start, block.pitch},
                   {transposed.start, transposed.pitch}, padded,
                   emit_.index(ir::shape_of(tensor.value).back()));
  }

  /// Calls `body` with each block of keys that some of the queries see, once it has their raw scores.
  void for_keys(const Span& queries, const Block& transposed,
                llvm::function_ref<void(const Span&)> body) const {
    const Value head = emit_.divide(queries.head, sizes_.heads / key_heads_);
    const Value end = op_.getCausal() ? emit_.min(emit_.add(queries.first, queries.count), sizes_.keys)
                                      : emit_.index(sizes_.keys);
    emit_.loop(zero(), end, key_block_, [&](Value first) {
      const Span keys{queries.batch, head, first, emit_.min(emit_.subtract(end, first), key_block_)};
      stage(input(AttentionOp::kKey), keys, keys_);
      stage(input(AttentionOp::kValue), keys, values_);
      if (mask_block_) {
        const Value offset =
            emit_.evaluate(mask().access.address, {queries.batch, queries.head, queries.first, first});
        emit_transpose(emit_, emit_.vector_bytes(),
                       {frame_.pointer(mask()).plus(emit_, offset), mask().access.stride(2)},
                       {mask_block_->start, mask_block_->pitch}, queries.count, keys.count);
      }
      compare({keys_, transposed, scores_}, sizes_.features, queries, keys);
      body(keys);
    });
  }

  /// How many of the keys are seen by the queries before `query_end`, which counts from the first of its
  /// span.
  Value keys_seen(const Span& queries, const Span& keys, Value query_end) const {
    if (!op_.getCausal()) return keys.count;
    return emit_.make<arith::MinSIOp>(keys.count,
                                      emit_.subtract(emit_.add(queries.first, query_end), keys.first));
  }

  /// Calls `body` with the first query of each panel, its lanes, and the number of keys that it sees.
  void for_panels(const Span& queries, const Span& keys,
                  llvm::function_ref<void(Value, const Lanes&, Value)> body) const {
    emit_.loop(zero(), queries.count, panel_, [&](Value query) {
      Lanes lanes{kPositionDim, panel_, panel_};
      if (sizes_.queries % panel_ != 0) lanes.count = emit_.subtract(queries.count, query);
      body(query, lanes, keys_seen(queries, keys, emit_.add(query, panel_)));
    });
  }

  /// A sum over the features for each key and query.
  void compare(const BlockProduct& product, Size features, const Span& queries, const Span& keys) const {
    for_panels(queries, keys, [&](Value query, const Lanes&, Value seen) {
      emit_.loop(zero(), seen, kTileRows, [&](Value key) {
        product.emit_tile(emit_, key, seen, query, kPanelVectors, zero(), emit_.index(features));
      });
    });
  }

  /// A sum over the keys for each query if the product transposes, and else over the queries for each key.
  void mix(const BlockProduct& product, const Span& queries, const Span& keys) const {
    const Value rows = product.transposes_left ? queries.count : keys.count;
    const int64_t vectors = product.right.pitch / width_;
    const int64_t rest = vectors % mixed_vectors_;
    emit_.loop(zero(), rows, kTileRows, [&](Value row) {
      Value first = zero();
      Value end = queries.count;
      if (product.transposes_left) {
        end = keys_seen(queries, keys, emit_.add(row, kTileRows));
      } else if (op_.getCausal()) {
        first = emit_.make<arith::MaxSIOp>(first, emit_.subtract(emit_.add(keys.first, row), queries.first));
      }
      const Value whole_end = emit_.index((vectors - rest) * width_);
      if (vectors > rest) {
        emit_.loop(zero(), whole_end, mixed_vectors_ * width_, [&](Value column) {
          product.emit_tile(emit_, row, rows, column, mixed_vectors_, first, end);
        });
      }
      if (rest > 0) product.emit_tile(emit_, row, rows, whole_end, rest, first, end);
    });
  }

  /// A tile of mix() may reach a few keys past those that a panel sees.
  void clear_unseen(const Block& block, const Span& keys, Value query, Value seen) const {
    if (!op_.getCausal()) return;
    emit_.loop(emit_.make<arith::MaxSIOp>(seen, zero()),
               emit_.make<arith::MinSIOp>(keys.count, emit_.add(seen, kTileRows)), 1,
               [&](Value key) { store_vector(emit_, block.at(emit_, key, query), number(0, panel_)); });
  }

  /// Scaled and masked, for one key and a panel of queries.
  Value score(const Span& queries, const Span& keys, Value key, Value query, const Lanes& lanes) const {
    const Value position = emit_.add(queries.first, query);
    const Value key_position = emit_.add(keys.first, key);
    Value result = apply(MapKind::Mul, {load_vector(emit_, scores_.at(emit_, key, query), panel_), scale()});
    if (op_.getMasked()) {
      const Value added = mask_block_ ? load_vector(emit_, mask_block_->at(emit_, key, query), panel_)
                                      : load(emit_, frame_.pointer(mask()), mask().access,
                                             {queries.batch, queries.head, position, key_position}, lanes);
      result = apply(MapKind::Add, {result, added});
    }
    if (!op_.getCausal()) return result;
    const Value earlier =
        emit_mask(emit_, {kPositionDim, panel_, panel_, emit_.subtract(key_position, position)});
    return apply(MapKind::Select, {earlier, number(-HUGE_VAL, panel_), result});
  }
  Value scale() const { return number(op_.getScale().convertToDouble(), panel_); }

  const Frame& frame_;
  Emitter& emit_;
  const Body& body_;
  mutable AttentionOp op_;
  AttentionOp::Sizes sizes_;
  Size key_heads_;
  mlir::Type element_;
  int64_t width_;
  int64_t panel_;
  int64_t mixed_vectors_;
  int64_t query_block_;
  int64_t key_block_;
  Block keys_;
  Block values_;
  Block scores_;
  std::optional<Block> mask_block_;
};

/// A task takes a block of queries past all keys, and rescales its sums whenever a largest score grows.
class Forward : Blocks {
 public:
  using Blocks::Blocks;

  void emit_task(Value batch, Value head, Value block) const {
    const Span queries = queries_at(batch, head, block);
    const Block transposed = block_of(sizes_.features, query_block_);
    const Block sums = block_of(query_block_, sizes_.mixed);
    stage_queries(input(AttentionOp::kQuery), queries, block_of(query_block_, sizes_.features), transposed);
    clear_sums(sums, queries);
    emit_.loop(zero(), queries.count, panel_, [&](Value query) {
      store_vector(emit_, largest_.plus(emit_, query), number(-HUGE_VAL, panel_));
      store_vector(emit_, totals_.plus(emit_, query), number(0, panel_));
    });
    for_keys(queries, transposed, [&](const Span& keys) {
      for_panels(queries, keys, [&](Value query, const Lanes& lanes, Value seen) {
        weigh(queries, keys, query, lanes, seen);
      });
      mix({scores_, values_, sums, /*transposes_left=*/true, /*adds=*/true, scales_}, queries, keys);
    });
    finish(queries, sums);
  }

 private:
  /// A row that is masked throughout gives zeros.
  Value unless(Value x, double excluded, double instead) const {
    return apply(MapKind::Select,
                 {apply(MapKind::Eq, {x, number(excluded, panel_)}), number(instead, panel_), x});
  }

  void weigh(const Span& queries, const Span& keys, Value query, const Lanes& lanes, Value seen) const {
    const Value old = load_vector(emit_, largest_.plus(emit_, query), panel_);
    // A NaN need not win: its weight spoils the sum.
    const Value largest = emit_.fold(zero(), seen, {old}, [&](Value key, const Values& so_far) {
      const Value own = score(queries, keys, key, query, lanes);
      store_vector(emit_, scores_.at(emit_, key, query), own);
      return Values{apply(MapKind::Select, {apply(MapKind::Lt, {so_far[0], own}), own, so_far[0]})};
    })[0];
    const Value shift = unless(largest, -HUGE_VAL, 0);
    const Value total = emit_.fold(zero(), seen, {number(0, panel_)}, [&](Value key, const Values& so_far) {
      const Pointer place = scores_.at(emit_, key, query);
      const Value weight = weight_of(apply(MapKind::Sub, {load_vector(emit_, place, panel_), shift}));
      store_vector(emit_, place, weight);
      return Values{apply(MapKind::Add, {so_far[0], weight})};
    })[0];
    clear_unseen(scores_, keys, query, seen);
    const Value shrink = weight_of(apply(MapKind::Sub, {old, shift}));
    const Pointer totals = totals_.plus(emit_, query);
    store_vector(emit_, totals, apply(MapKind::Fma, {load_vector(emit_, totals, panel_), shrink, total}));
    store_vector(emit_, largest_.plus(emit_, query), largest);
    store_vector(emit_, scales_.plus(emit_, query), shrink);
  }

  void finish(const Span& queries, const Block& sums) const {
    for_panels(queries, queries, [&](Value query, const Lanes& lanes, Value) {
      const Value total = unless(load_vector(emit_, totals_.plus(emit_, query), panel_), 0, 1);
      const Value shift = unless(load_vector(emit_, largest_.plus(emit_, query), panel_), -HUGE_VAL, 0);
      store(emit_, frame_.pointer(output(1)), output(1).access.address,
            {queries.batch, queries.head, emit_.add(queries.first, query)}, lanes,
            apply(MapKind::Add, {shift, apply(MapKind::Log, {total})}));
      store_vector(emit_, scales_.plus(emit_, query), apply(MapKind::Div, {number(1, panel_), total}));
    });
    for_features(
        output(0), queries, [&](Value row, Value feature, const Position& position, const Lanes& lanes) {
          const Value factor = emit_.splat(load_scalar(emit_, scales_.plus(emit_, row)), width_);
          store(emit_, frame_.pointer(output(0)), output(0).access.address, position, lanes,
                apply(MapKind::Mul, {load_vector(emit_, sums.at(emit_, row, feature), width_), factor}));
        });
  }

  Pointer largest_ = row_of_numbers();
  Pointer totals_ = row_of_numbers();
  Pointer scales_ = row_of_numbers();
};

/// A task owns one part of the gradients of a head's keys and values. It takes its share of the blocks of
/// queries past all keys, and computes their weights again.
class Backward : Blocks {
 public:
  using Blocks::Blocks;

  void emit_task(Value batch, Value part_head) const {
    const int64_t parts = (ir::shape_of(op_.getResult(1))[1] / key_heads_).pinned();
    const Size group = sizes_.heads / key_heads_;
    const Size blocks = ir::ceil_div(sizes_.queries, query_block_);
    for (const unsigned result : {1, 2}) {
      const Transfer& tensor = output(result);
      for_features(tensor, {batch, part_head, zero(), emit_.index(sizes_.keys)},
                   [&](Value, Value, const Position& position, const Lanes& lanes) {
                     store(emit_, frame_.pointer(tensor), tensor.access.address, position, lanes,
                           number(0, width_));
                   });
    }
    const Value first_head = emit_.multiply(emit_.divide(part_head, parts), group);
    emit_.loop(emit_.remainder(part_head, parts), emit_.index(group * blocks), parts, [&](Value number) {
      const Values counters = emit_.unflatten(number, ir::Shape{group, blocks});
      add_queries(queries_at(batch, emit_.add(first_head, counters[0]), counters[1]), part_head);
    });
  }

 private:
  void add_queries(const Span& queries, Value part_head) const {
    const Block own = block_of(query_block_, sizes_.features);
    const Block transposed = block_of(sizes_.features, query_block_);
    const Block upstream = block_of(query_block_, sizes_.mixed);
    const Block transposed_upstream = block_of(sizes_.mixed, query_block_);
    const Block sums = block_of(query_block_, sizes_.features);
    stage_queries(input(AttentionOp::kQuery), queries, own, transposed);
    stage_queries(input(AttentionOp::kGradient), queries, upstream, transposed_upstream);
    clear_sums(sums, queries);
    for_keys(queries, transposed, [&](const Span& keys) {
      compare({values_, transposed_upstream, slopes_}, sizes_.mixed, queries, keys);
      for_panels(queries, keys, [&](Value query, const Lanes& lanes, Value seen) {
        weigh(queries, keys, query, lanes, seen);
      });
      mix({slopes_, keys_, sums, /*transposes_left=*/true, /*adds=*/true}, queries, keys);
      // The keys and the values have served, and make room for their gradients.
      mix({slopes_, own, keys_}, queries, keys);
      mix({scores_, upstream, values_}, queries, keys);
      const Span part{keys.batch, part_head, keys.first, keys.count};
      put(keys_, output(1), part, /*adds=*/true);
      put(values_, output(2), part, /*adds=*/true);
    });
    put(sums, output(0), queries, /*adds=*/false);
  }

  void weigh(const Span& queries, const Span& keys, Value query, const Lanes& lanes, Value seen) const {
    const auto per_query = [&](size_t position) {
      return load(emit_, frame_.pointer(input(position)), input(position).access,
                  {queries.batch, queries.head, emit_.add(queries.first, query)}, lanes);
    };
    const Value logarithm = per_query(AttentionOp::kLogarithms);
    const Value expected = per_query(AttentionOp::kExpected);
    emit_.loop(zero(), seen, 1, [&](Value key) {
      const Value weight =
          weight_of(apply(MapKind::Sub, {score(queries, keys, key, query, lanes), logarithm}));
      const Pointer slope = slopes_.at(emit_, key, query);
      const Value excess = apply(MapKind::Sub, {load_vector(emit_, slope, panel_), expected});
      store_vector(emit_, scores_.at(emit_, key, query), weight);
      store_vector(emit_, slope, apply(MapKind::Mul, {apply(MapKind::Mul, {weight, excess}), scale()}));
    });
    for (const Block* block : {&scores_, &slopes_}) clear_unseen(*block, keys, query, seen);
  }

  void put(const Block& block, const Transfer& tensor, const Span& span, bool adds) const {
    for_features(tensor, span, [&](Value row, Value feature, const Position& position, const Lanes& lanes) {
      Value sum = load_vector(emit_, block.at(emit_, row, feature), width_);
      if (adds)
        sum = apply(MapKind::Add, {load(emit_, frame_.pointer(tensor), tensor.access, position, lanes), sum});
      store(emit_, frame_.pointer(tensor), tensor.access.address, position, lanes, sum);
    });
  }

  Block slopes_ = block_of(key_block_, query_block_);  ///< The gradients of the scores.
};

}  // namespace

void write_attention(KernelWriter& writer) {
  AttentionOp op = writer.body().attention;
  const AttentionOp::Sizes sizes = op.sizes();
  const ir::Shape tasks = op.is_backward() ? ir::Shape{sizes.batch, ir::shape_of(op.getResult(1))[1]}
                                           : ir::Shape{sizes.batch, sizes.heads,
                                                       ir::ceil_div(sizes.queries, queries_in_block(writer))};
  writer.add_phase(ir::product(tasks), writer.body().worth_of_threads(), [&](const Frame& frame, Value task) {
    const Values counters = frame.emit().unflatten(task, tasks);
    if (op.is_backward()) return Backward(frame, writer).emit_task(counters[0], counters[1]);
    Forward(frame, writer).emit_task(counters[0], counters[1], counters[2]);
  });
}

}  // namespace braze::codegen
