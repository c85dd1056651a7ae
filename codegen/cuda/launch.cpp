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

KernelPlan plan_for(const Body& body, Grain grain) {
  if (body.move) return plan_move(body);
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

struct Launch::Function {
  Emitter& emit;
  size_t phase;
  Value block;
  Value thread;
  Value shared;
  int64_t private_bytes;

  Value shared_at(int64_t offset) const {
    return shared ? Pointer{shared, emit.getI8Type()}.plus(emit, offset).address : shared;
  }
};

Launch::Member::Member(ir::KernelOp kernel, Grain grain) : body(kernel), plan(plan_for(body, grain)) {}

Launch::Launch(ir::KernelOp first, Grain grain)
    : grain_(grain), band_loops_(first.getCounts().value_or(llvm::ArrayRef<ir::Size>())) {
  llvm::DenseMap<Value, int64_t> numbers;
  for (mlir::Operation* op : ir::step_from(first)) {
    Member& member = members_.emplace_back(llvm::cast<ir::KernelOp>(op), grain);
    for (const Value buffer : op->getOperands()) {
      if (auto alloc = buffer.getDefiningOp<ir::AllocOp>(); alloc && alloc.getPerThread()) {
        const int64_t offset = ir::offset_of(alloc).pinned();
        member.places.push_back(~offset);
        private_bytes_ = std::max(private_bytes_,
                                  ir::round_up(offset + ir::allocated_bytes(alloc).pinned(), kWidestAccess));
      } else {
        member.places.push_back(numbers.try_emplace(buffer, buffers_.size()).first->second);
        buffers_.insert(buffer);
      }
    }
  }
}

int64_t Launch::blocks(size_t phase) const {
  if (!band_loops_.empty()) return ir::product(band_loops_).pinned();
  int64_t total = 0;
  for (const Member& member : members_) total += member.plan.phases[phase].blocks;
  return total;
}

ir::Dims Launch::shape() const {
  ir::Dims blocks;
  for (const Member& member : members_) {
    for (const Phase& phase : member.plan.phases) blocks.push_back(phase.blocks);
  }
  return blocks;
}

std::string Launch::key(ir::Ints alignments) const {
  std::string text = std::to_string(static_cast<int>(grain_)) + ":";
  llvm::raw_string_ostream out(text);
  llvm::interleaveComma(alignments, out);
  for (const Member& member : members_) {
    mlir::NamedAttrList settings(ir::KernelOp(member.body.kernel)->getAttrDictionary());
    settings.erase("band");
    out << settings.getDictionary(member.body.kernel->getContext()) << text_of(member.body.kernel);
    llvm::interleaveComma(member.places, out);
  }
  return text;
}

void Launch::write(mlir::ModuleOp module, const std::string& name, size_t phase, ir::Ints alignments) const {
  const size_t count = buffers_.size() + (workspace_bytes() > 0 ? 1 : 0);
  Emitter emit(module, name,
               llvm::SmallVector<mlir::Type>(count, LLVM::LLVMPointerType::get(module.getContext())));
  emit.use_libdevice();
  llvm::SmallVector<mlir::DictionaryAttr> promises;
  const auto promise = [&](int64_t alignment, int64_t bytes) {
    mlir::NamedAttrList known;
    known.set(LLVM::LLVMDialect::getAlignAttrName(), emit.getI64IntegerAttr(alignment));
    known.set(LLVM::LLVMDialect::getDereferenceableAttrName(), emit.getI64IntegerAttr(bytes));
    // In a band, threads read what others wrote. LLVM would move such a load across the barrier.
    if (band_loops_.empty()) known.set(LLVM::LLVMDialect::getNoAliasAttrName(), emit.getUnitAttr());
    promises.push_back(known.getDictionary(emit.getContext()));
  };
  for (const auto [buffer, alignment] : llvm::zip(buffers_, alignments))
    promise(alignment, ir::size_of(buffer).pinned() * ir::bytes_of(ir::element_of(buffer)));
  if (workspace_bytes() > 0) promise(kWidestAccess, workspace_bytes());
  emit.function().setAllArgAttrs(promises);

  int64_t shared_bytes = 0;
  for (const Member& member : members_)
    shared_bytes = std::max(shared_bytes, member.plan.phases[phase].shared_bytes);
  const Function function{emit,
                          phase,
                          own_number<gpu::BlockIdOp>(emit, blocks(phase)),
                          own_number<gpu::ThreadIdOp>(emit, kThreads),
                          shared_memory(emit, name + "_shared", private_bytes_ + shared_bytes),
                          private_bytes_};
  band_loops_.empty() ? write_members(function, 0, members_.size(), 0) : write_band(function);
}

void Launch::write_members(const Function& function, size_t first, size_t end, int64_t first_block) const {
  Emitter& emit = function.emit;
  if (const size_t middle = (first + end) / 2; middle > first) {
    int64_t middle_block = first_block;
    for (size_t i = first; i < middle; ++i) middle_block += members_[i].plan.phases[function.phase].blocks;
    return emit.when(
        is_below(emit, function.block, middle_block),
        [&] { write_members(function, first, middle, first_block); },
        [&] { write_members(function, middle, end, middle_block); });
  }
  write_phase(function, members_[first], operands_of(function, members_[first]),
              emit.add(function.block, -first_block));
}

void Launch::write_band(const Function& function) const {
  Emitter& emit = function.emit;
  const Values position = emit.unflatten(function.block, band_loops_);
  for (const Member& member : members_) {
    ir::KernelOp kernel = member.body.kernel;
    Values operands = operands_of(function, member);
    llvm::ArrayRef<ir::Size> shifts = ir::as_sizes(kernel.getShiftsAttr());
    for (auto [operand, buffer] : llvm::zip(operands, kernel.getBuffers())) {
      const ir::Index shift(ir::Linear{0, shifts.take_front(position.size()).vec()});
      operand = Pointer{operand, ir::element_of(buffer)}.plus(emit, emit.evaluate(shift, position)).address;
      shifts = shifts.drop_front(position.size());
    }
    const Phase& phase = member.plan.phases.front();
    emit.loop(emit.index(0), emit.index(phase.blocks), 1, [&](Value part) {
      write_phase(function, member, operands, part);
      if (phase.shared_bytes > 0) emit.make<gpu::BarrierOp>();
    });
    if (phase.shared_bytes == 0 && &member != &members_.back()) emit.make<gpu::BarrierOp>();
  }
}

Values Launch::operands_of(const Function& function, const Member& member) {
  const mlir::ValueRange parameters = function.emit.function().getArguments();
  Values operands;
  for (const int64_t place : member.places)
    operands.push_back(place < 0 ? function.shared_at(~place) : parameters[place]);
  operands.push_back(parameters.back());
  return operands;
}

void Launch::write_phase(const Function& function, const Member& member, const Values& operands,
                         Value block) {
  Emitter& emit = function.emit;
  const auto work = [&] {
    member.plan.phases[function.phase].emit(
        {emit, member.body, operands, block, function.thread, function.shared_at(function.private_bytes)});
  };
  if (!ir::KernelOp(member.body.kernel).getConditional()) return work();
  emit.when(emit_cast(emit, load_scalar(emit, {operands.front(), emit.getI32Type()}), emit.getI1Type()),
            work);
}

}  // namespace braze::codegen::cuda
