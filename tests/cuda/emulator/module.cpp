#include <dlfcn.h>

#include <llvm/ADT/SmallVectorExtras.h>
#include <llvm/Analysis/ValueTracking.h>
#include <llvm/ExecutionEngine/Orc/LLJIT.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IRReader/IRReader.h>
#include <llvm/Support/SourceMgr.h>
#include <llvm/Support/TargetSelect.h>

#include "runtime/cuda/program.h"
#include "tests/cuda/emulator/kernels.h"

namespace braze::emulator {
namespace {

constexpr llvm::StringLiteral kFirstLine = "// LLVM IR: ";
constexpr size_t kMaxSharedBytes = 48 << 10;
constexpr size_t kMaxParameterBytes = 32764;

template <typename T>
T checked(llvm::Expected<T> result) {
  if (!result) throw std::runtime_error(llvm::toString(result.takeError()));
  return std::move(*result);
}

llvm::Value* call_host(llvm::IRBuilder<>& builder, const void* function, llvm::Type* result,
                       llvm::ArrayRef<llvm::Value*> arguments) {
  auto* type = llvm::FunctionType::get(
      result, llvm::map_to_vector(arguments, [](llvm::Value* v) { return v->getType(); }), false);
  return builder.CreateCall(
      type,
      builder.CreateIntToPtr(builder.getInt64(reinterpret_cast<uintptr_t>(function)), builder.getPtrTy()),
      arguments);
}

template <typename Access>
void add_check(Access* access, llvm::Type* type) {
  llvm::Value* pointer = access->getPointerOperand();
  const auto* table = llvm::dyn_cast<llvm::GlobalVariable>(llvm::getUnderlyingObject(pointer));
  if (table != nullptr && table->isConstant()) return;
  llvm::IRBuilder<> builder(access);
  llvm::Value* address =
      call_host(builder, reinterpret_cast<const void*>(&checked_address), builder.getInt64Ty(),
                {builder.CreatePtrToInt(pointer, builder.getInt64Ty()),
                 builder.getInt64(access->getDataLayout().getTypeStoreSize(type)),
                 builder.getInt64(access->getAlign().value())});
  access->setOperand(Access::getPointerOperandIndex(), builder.CreateIntToPtr(address, pointer->getType()));
}

void end_thread_before(llvm::Instruction* op) {
  llvm::BasicBlock* block = op->getParent();
  block->splitBasicBlock(op);
  block->getTerminator()->eraseFromParent();
  llvm::IRBuilder<>(block).CreateRetVoid();
}

/// Returns whether the call waits for other threads.
bool redirect(llvm::CallInst* call) {
  const llvm::StringRef name = call->getCalledFunction()->getName();
  llvm::SmallVector<llvm::Value*> arguments(call->args());
  const void* stand_in = nullptr;
  if (name == "llvm.nvvm.read.ptx.sreg.tid.x") stand_in = reinterpret_cast<const void*>(&thread_number);
  if (name == "llvm.nvvm.read.ptx.sreg.ctaid.x") stand_in = reinterpret_cast<const void*>(&block_number);
  if (name == "llvm.nvvm.shfl.sync.bfly.i32") stand_in = reinterpret_cast<const void*>(&shuffle);
  if (name == "llvm.nvvm.barrier.cta.sync.aligned.all") stand_in = reinterpret_cast<const void*>(&barrier);
  if (name == "llvm.nvvm.membar.gl") stand_in = reinterpret_cast<const void*>(&fence);
  if (name == "__assertfail") stand_in = reinterpret_cast<const void*>(&fail_assertion);
  if (name.starts_with("__nv_")) stand_in = dlsym(RTLD_DEFAULT, name.drop_front(5).str().c_str());
  if (name == "__nv_sinf" && Device::instance().is_on("wrong_sine")) stand_in = dlsym(RTLD_DEFAULT, "tanhf");
  if (stand_in == nullptr) {
    const bool is_portable = name.starts_with("llvm.") && !name.starts_with("llvm.nvvm.");
    if (is_portable && call->onlyAccessesInaccessibleMemory()) return false;
    throw std::runtime_error("a kernel calls " + name.str() + ", which is not emulated");
  }
  llvm::IRBuilder<> builder(call);
  call->replaceAllUsesWith(call_host(builder, stand_in, call->getType(), arguments));
  if (stand_in == reinterpret_cast<const void*>(&fail_assertion)) end_thread_before(call);
  call->eraseFromParent();
  return stand_in == reinterpret_cast<const void*>(&shuffle) ||
         stand_in == reinterpret_cast<const void*>(&barrier);
}

Kernel adapt(llvm::Function& function) {
  Kernel kernel{.name = function.getName().str()};
  function.getFnAttribute("nvvm.reqntid")
      .getValueAsString()
      .split(',')
      .first.getAsInteger(10, kernel.threads);
  for (const llvm::Argument& argument : function.args()) {
    const size_t bytes = function.getDataLayout().getTypeStoreSize(argument.getType());
    if (bytes > sizeof(void*) || argument.hasByValAttr())
      throw std::runtime_error("a kernel has a parameter that is not emulated");
    kernel.parameters.push_back(argument.getType()->isPointerTy()
                                    ? Kernel::Parameter{argument.getDereferenceableBytes(),
                                                        argument.getParamAlign().valueOrOne().value()}
                                    : Kernel::Parameter{.own_bytes = bytes});
  }
  for (const llvm::Argument& argument : function.args()) {
    // It takes few of the counters.
    if (argument.hasNoAliasAttr() || argument.getDereferenceableBytes() != runtime::cuda::kCounterBytes)
      kernel.bytes += static_cast<int64_t>(argument.getDereferenceableBytes());
  }
  if (kernel.parameters.size() * sizeof(void*) > kMaxParameterBytes)
    throw std::runtime_error("a kernel has too many parameters");
  function.setCallingConv(llvm::CallingConv::C);
  function.setAttributes({});
  for (llvm::Instruction* op : llvm::to_vector(llvm::make_pointer_range(llvm::instructions(function)))) {
    if (auto* load = llvm::dyn_cast<llvm::LoadInst>(op)) {
      add_check(load, load->getType());
    } else if (auto* store = llvm::dyn_cast<llvm::StoreInst>(op)) {
      add_check(store, store->getValueOperand()->getType());
    } else if (auto* update = llvm::dyn_cast<llvm::AtomicRMWInst>(op)) {
      add_check(update, update->getType());
    } else if (auto* call = llvm::dyn_cast<llvm::CallInst>(op)) {
      kernel.synchronises = redirect(call) || kernel.synchronises;
    }
  }

  llvm::IRBuilder<> builder(function.getContext());
  llvm::Function* entry =
      llvm::Function::Create(llvm::FunctionType::get(builder.getVoidTy(), {builder.getPtrTy()}, false),
                             llvm::Function::ExternalLinkage, kernel.name + "_entry", function.getParent());
  builder.SetInsertPoint(llvm::BasicBlock::Create(function.getContext(), "", entry));
  llvm::SmallVector<llvm::Value*> arguments;
  for (size_t i = 0; i < function.arg_size(); ++i)
    arguments.push_back(builder.CreateLoad(
        function.getArg(i)->getType(), builder.CreateConstGEP1_64(builder.getPtrTy(), entry->getArg(0), i)));
  builder.CreateCall(&function, arguments);
  builder.CreateRetVoid();
  return kernel;
}

}  // namespace

Module::Module(const std::string& ptx) {
  llvm::StringRef path = llvm::StringRef(ptx).split('\n').first;
  if (!path.consume_front(kFirstLine))
    throw std::runtime_error("the PTX names no LLVM IR; compile it with BRAZE_DUMP");
  auto context = std::make_unique<llvm::LLVMContext>();
  llvm::SMDiagnostic problem;
  std::unique_ptr<llvm::Module> code = llvm::parseIRFile(path, problem, *context);
  if (!code) throw std::runtime_error(path.str() + ": " + problem.getMessage().str());

  llvm::InitializeNativeTarget();
  llvm::InitializeNativeTargetAsmPrinter();
  auto host = checked(llvm::orc::JITTargetMachineBuilder::detectHost());
  host.setCodeGenOptLevel(llvm::CodeGenOptLevel::None).getOptions().AllowFPOpFusion =
      llvm::FPOpFusion::Strict;
  jit_ = checked(llvm::orc::LLJITBuilder()
                     .setJITTargetMachineBuilder(host)
                     .setPlatformSetUp(llvm::orc::setUpInactivePlatform)
                     .create());
  code->setTargetTriple(jit_->getTargetTriple());
  code->setDataLayout(jit_->getDataLayout());

  for (llvm::Function* function : llvm::to_vector(llvm::make_pointer_range(*code))) {
    if (function->getCallingConv() != llvm::CallingConv::PTX_Kernel) continue;
    const std::string name = function->getName().str();
    kernels_[name] = adapt(*function);
    kernels_[name].module = jit_;
  }
  // LLVM may have split a kernel's shared memory into several.
  std::map<std::string, size_t> shared_bytes;
  for (llvm::GlobalVariable& shared : code->globals()) {
    if (!shared.getName().contains("_shared")) continue;
    shared.setLinkage(llvm::GlobalValue::ExternalLinkage);
    const size_t bytes = code->getDataLayout().getTypeAllocSize(shared.getValueType());
    if (bytes > kMaxSharedBytes) throw std::runtime_error("a kernel has too much shared memory");
    shared_bytes[shared.getName().str()] = bytes;
  }
  if (Device::instance().is_on("dry")) return;
  if (llvm::Error error = jit_->addIRModule({std::move(code), std::move(context)}))
    throw std::runtime_error(llvm::toString(std::move(error)));
  for (auto& [name, kernel] : kernels_)
    kernel.entry = checked(jit_->lookup(name + "_entry")).toPtr<decltype(kernel.entry)>();
  for (const auto& [name, bytes] : shared_bytes)
    kernels_.at(name.substr(0, name.find("_shared")))
        .shared.emplace_back(checked(jit_->lookup(name)).toPtr<std::byte*>(), bytes);
}

Module::~Module() = default;

Kernel* Module::find(const std::string& name) { return kernels_.contains(name) ? &kernels_[name] : nullptr; }

}  // namespace braze::emulator
