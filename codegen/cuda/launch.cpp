#include "codegen/cuda/launch.h"

#include <mlir/Dialect/GPU/IR/GPUDialect.h>
#include <mlir/Dialect/LLVMIR/LLVMDialect.h>

#include "codegen/scalar_rules.h"

namespace braze::codegen::cuda {
namespace {

namespace gpu = mlir::gpu;
namespace LLVM = mlir::LLVM;

using runtime::cuda::kWidestAccess;

constexpr unsigned kSharedSpace = 3;
constexpr int64_t kCounterSize = sizeof(int32_t);

KernelPlan plan_for(const Body& body, Grain grain) {
  if (body.move)
    return ir::MoveOp(body.move).getKind() >= ir::MoveKind::Running_Sum ? plan_scan(body) : plan_move(body);
  return body.reductions.empty() ? plan_elementwise(body, grain) : plan_reduction(body, grain);
}

/// The bound lets LLVM compute positions in 32 bits.
template <typename Op>
Value own_number(Emitter& emit, int64_t bound) {
  return emit.make<mlir::arith::IndexCastUIOp>(emit.getI64Type(),
                                               emit.make<Op>(gpu::Dimension::x, emit.getIndexAttr(bound)));
}

Value shared_memory(Emitter& emit, const std::string& name, int64_t bytes) {
  if (bytes == 0) return {};
  auto outside = mlir::OpBuilder::atBlockBegin(emit.module().getBody());
  return emit.make<LLVM::AddressOfOp>(LLVM::GlobalOp::create(
      outside, emit.getLoc(), LLVM::LLVMArrayType::get(emit.getI8Type(), bytes), /*isConstant=*/false,
      LLVM::Linkage::Internal, name, mlir::Attribute(), kWidestAccess, kSharedSpace));
}

}  // namespace

class Launch::Writer {
 public:
  Writer(const Launch& launch, Emitter& emit, size_t phase, const std::string& name)
      : launch_(launch), emit_(emit), phase_(phase) {
    int64_t shared_bytes = 0;
    for (const Part& part : launch.parts_) {
      for (const Member& member : part.members)
        shared_bytes = std::max(shared_bytes, part.private_bytes + member.plan.phases[phase].shared_bytes);
    }
    const ir::Size blocks = launch.blocks(phase);
    block_ = own_number<gpu::BlockIdOp>(emit, blocks.is_constant() ? blocks.pinned() : INT32_MAX);
    thread_ = own_number<gpu::ThreadIdOp>(emit, kThreads);
    shared_ = shared_memory(emit, name + "_shared", shared_bytes);
  }

  /// For parts [first, end), whose blocks start at `first_block`.
  void write_parts(size_t first, size_t end, ir::Size first_block) const {
    if (const size_t middle = (first + end) / 2; middle > first) {
      ir::Size middle_block = first_block;
      for (size_t i = first; i < middle; ++i) middle_block += launch_.parts_[i].blocks(phase_);
      return emit_.when(
          is_below(emit_, block_, middle_block), [&] { write_parts(first, middle, first_block); },
          [&] { write_parts(middle, end, middle_block); });
    }
    const Part& part = launch_.parts_[first];
    const Value block = emit_.add(block_, -first_block);
    if (!part.band_loops.empty()) return write_band(part, block);
    write_phase(part, part.members.front(), operands_of(part.members.front()), block);
  }

 private:
  Value bytes_into(Value address, ir::Size offset) const {
    return address ? Pointer{address, emit_.getI8Type()}.plus(emit_, offset).address : address;
  }

  Values operands_of(const Member& member) const {
    Values operands;
    for (const int64_t place : member.places)
      operands.push_back(place < 0 ? bytes_into(shared_, ~place) : emit_.function().getArgument(place));
    return operands;
  }

  void write_band(const Part& part, Value block) const {
    const Values position = emit_.unflatten(block, part.band_loops);
    for (const Member& member : part.members) {
      ir::KernelOp kernel = member.body.kernel;
      Values operands = operands_of(member);
      llvm::ArrayRef<ir::Size> shifts = ir::as_sizes(kernel.getShiftsAttr());
      for (auto [operand, buffer] : llvm::zip(operands, kernel.getBuffers())) {
        const ir::Index shift(ir::Linear{0, shifts.take_front(position.size()).vec()});
        operand =
            Pointer{operand, ir::element_of(buffer)}.plus(emit_, emit_.evaluate(shift, position)).address;
        shifts = shifts.drop_front(position.size());
      }
      const Phase& phase = member.plan.phases.front();
      emit_.loop(emit_.index(0), emit_.index(phase.blocks), 1, [&](Value piece) {
        write_phase(part, member, operands, piece);
        if (phase.shared_bytes > 0) emit_.make<gpu::BarrierOp>();
      });
      if (phase.shared_bytes == 0 && &member != &part.members.back()) emit_.make<gpu::BarrierOp>();
    }
  }

  void unless_skipped(const Member& member, const Values& operands, llvm::function_ref<void()> work) const {
    if (!ir::KernelOp(member.body.kernel).getConditional()) return work();
    emit_.when(
        emit_cast(emit_, load_scalar(emit_, {operands.front(), emit_.getI32Type()}), emit_.getI1Type()),
        work);
  }

  void write_finishers(const Part& part, Value result) const {
    for (const Member& member : llvm::drop_begin(part.members)) {
      const Values operands = operands_of(member);
      unless_skipped(member, operands, [&] {
        Position position;
        for (const ir::Size size : member.body.domain) position.push_back(size != 1 ? result : Value());
        Frame::Known known;
        Block{emit_, member.body, operands}.frame().perform(member.body.stores, position, {}, known);
      });
    }
  }

  void write_phase(const Part& part, const Member& member, const Values& operands, Value number) const {
    Block block{emit_, member.body, operands, number, thread_, bytes_into(shared_, part.private_bytes)};
    if (launch_.workspace_bytes_ != 0) {
      const mlir::ValueRange extras = emit_.function().getArguments().drop_front(launch_.buffers_.size());
      block.workspace = bytes_into(extras[0], part.workspace_offset);
      block.counters = bytes_into(extras[1], part.first_counter * kCounterSize);
    }
    if (part.band_loops.empty() && part.members.size() > 1)
      block.finish = [&](Value result) { write_finishers(part, result); };
    unless_skipped(member, operands, [&] { member.plan.phases[phase_].emit(block); });
  }

  const Launch& launch_;
  Emitter& emit_;
  size_t phase_;
  Value block_;
  Value thread_;
  Value shared_;
};

Launch::Member::Member(ir::KernelOp kernel, Grain grain) : body(kernel), plan(plan_for(body, grain)) {}

ir::Size Launch::Part::blocks(size_t phase) const {
  return band_loops.empty() ? members.front().plan.phases[phase].blocks : ir::product(band_loops);
}

Launch::Launch(ir::KernelOp first, Grain grain) : grain_(grain) {
  llvm::DenseMap<Value, int64_t> numbers;
  for (mlir::Operation* op : ir::step_from(first)) {
    auto kernel = llvm::cast<ir::KernelOp>(op);
    if (op == first || op->hasAttr(ir::kJoinsAttribute))
      parts_.push_back(
          {kernel.getCounts().value_or(llvm::ArrayRef<ir::Size>()), workspace_bytes_, counters_});
    Part& part = parts_.back();
    Member& member = part.members.emplace_back(kernel, grain);
    workspace_bytes_ += member.plan.workspace_bytes;
    counters_ += member.plan.counters;
    for (mlir::OpOperand& use : op->getOpOperands()) {
      const Value buffer = use.get();
      if (auto alloc = buffer.getDefiningOp<ir::AllocOp>(); alloc && alloc.getPerThread()) {
        const int64_t offset = ir::offset_of(alloc).pinned();
        member.places.push_back(~offset);
        part.private_bytes = std::max(
            part.private_bytes, ir::round_up(offset + ir::allocated_bytes(alloc).pinned(), kWidestAccess));
        continue;
      }
      member.places.push_back(numbers.try_emplace(buffer, buffers_.size()).first->second);
      buffers_.insert(buffer);
      if (!ir::may_write(op, use.getOperandNumber())) continue;
      written_.insert(buffer);
      if (kernel.getBand()) written_in_bands_.insert(buffer);
    }
  }
  if (counters_ * kCounterSize > runtime::cuda::kCounterBytes)
    throw std::runtime_error("a launch has too many reductions");
}

ir::Size Launch::blocks(size_t phase) const {
  ir::Size total;
  for (const Part& part : parts_) total += part.blocks(phase);
  return total;
}

ir::Shape Launch::shape() const {
  ir::Shape blocks;
  for (const Part& part : parts_) {
    for (const Member& member : part.members) {
      for (const Phase& phase : member.plan.phases) blocks.push_back(phase.blocks);
    }
  }
  return blocks;
}

std::string Launch::key(ir::Ints alignments) const {
  std::string text = std::to_string(static_cast<int>(grain_)) + ":";
  llvm::raw_string_ostream out(text);
  llvm::interleaveComma(alignments, out);
  for (const Part& part : parts_) {
    for (const Member& member : part.members) {
      mlir::NamedAttrList settings(ir::KernelOp(member.body.kernel)->getAttrDictionary());
      settings.erase("band");
      out << settings.getDictionary(member.body.kernel->getContext()) << text_of(member.body.kernel);
      llvm::interleaveComma(member.places, out);
    }
  }
  return text;
}

void Launch::write(mlir::ModuleOp module, const std::string& name, size_t phase, ir::Ints alignments) const {
  mlir::Builder builder(module);
  llvm::SmallVector<mlir::DictionaryAttr> promises;
  const auto promise = [&](int64_t alignment, ir::Size bytes, bool is_its_own) {
    mlir::NamedAttrList known;
    known.set(LLVM::LLVMDialect::getAlignAttrName(), builder.getI64IntegerAttr(alignment));
    if (bytes.is_constant())
      known.set(LLVM::LLVMDialect::getDereferenceableAttrName(), builder.getI64IntegerAttr(bytes.pinned()));
    // Where threads read what others wrote, LLVM would move such a load across the barrier.
    if (is_its_own) known.set(LLVM::LLVMDialect::getNoAliasAttrName(), builder.getUnitAttr());
    promises.push_back(known.getDictionary(module.getContext()));
  };
  for (const auto [buffer, alignment] : llvm::zip(buffers_, alignments))
    promise(alignment, ir::size_of(buffer) * ir::bytes_of(ir::element_of(buffer)),
            !written_in_bands_.contains(buffer));
  if (workspace_bytes_ != 0) {
    promise(kWidestAccess, workspace_bytes_, false);
    promise(kWidestAccess, runtime::cuda::kCounterBytes, false);
  }
  const ir::Ints symbols = ir::SizeScope::symbols();
  if (!symbols.empty()) promise(sizeof(int64_t), static_cast<int64_t>(symbols.size_bytes()), true);

  Emitter emit(
      module, name,
      llvm::SmallVector<mlir::Type>(promises.size(), LLVM::LLVMPointerType::get(module.getContext())));
  emit.use_libdevice();
  emit.function().setAllArgAttrs(promises);
  if (!symbols.empty()) emit.set_symbols(emit.function().getArguments().back());
  Writer(*this, emit, phase, name).write_parts(0, parts_.size(), 0);
}

}  // namespace braze::codegen::cuda
