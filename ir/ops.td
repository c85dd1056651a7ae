include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"
include "mlir/IR/BuiltinAttributeInterfaces.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Braze_Dialect : Dialect {
  let name = "braze";
  let cppNamespace = "::braze::ir";
  let summary = "Tensor values, read from and written to flat buffers";
}

// Nothing computes with an i8 or an i16: it is cast to i32 first or, as the bits of a 16-bit float, widened to f32.
def Braze_Tensor : StaticShapeTensorOf<[I1, I8, I16, I32, I64, F32, F64]>;
def Braze_Buffer : ConfinedType<MemRefRankOf<[AnySignlessInteger, F32, F64], [1]>, [HasStaticShapePred],
                                "flat buffer of static size", "::mlir::MemRefType">;

// A size in a type or in one of these may be the word of a symbolic one; see ir/size.h.
def Braze_Size : TypedSignlessIntegerAttrBase<I64, "::braze::ir::Size", "64-bit size"> {
  let constBuilderCall = "::braze::ir::to_attribute($_builder, $0)";
  let convertFromStorage = "::braze::ir::Size::from_word($_self.getInt())";
}
def Braze_Sizes : DenseArrayAttrBase<"DenseI64ArrayAttr", "int64_t", "i64"> {
  let returnType = "::llvm::ArrayRef<::braze::ir::Size>";
  let constBuilderCall = "::braze::ir::to_attribute($_builder, $0)";
  let convertFromStorage = "::braze::ir::as_sizes($_self)";
}

class Braze_Enum<string name, list<string> names> : I32EnumAttr<name, name,
    !foreach(i, !range(names), I32EnumAttrCase<names[i], i, !tolower(names[i])>)> {
  let cppNamespace = "::braze::ir";
}

// Max and Min keep NaN. Div truncates integers, and has some value for any divisor. The functions from Sqrt on take
// floats only; from Sin on they are the C library's, and from Pow on they take two operands.
// Philox takes a seed, a stream, a counter and a number from 0 to 3, all i64, and gives that word of Philox4x32-10.
def Braze_MapKind : Braze_Enum<"MapKind", [
  "Add", "Sub", "Mul", "Div", "Max", "Min", "And", "Or", "Xor", "Shl", "Shr", "Eq", "Ne", "Lt", "Le", "Select", "Fma",
  "Cast", "From_BF16", "From_F16", "To_BF16", "To_F16", "Neg", "Abs", "Philox",
  "Sqrt", "Floor", "Ceil", "Trunc", "Round", "Exp", "Log", "Tanh", "Erf",
  "Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh", "Exp2", "Expm1", "Log2",
  "Log10", "Erfc", "Lgamma", "Pow", "Atan2", "Hypot", "Fmod", "Nextafter", "Copysign"]>;
def Braze_ReduceKind : Braze_Enum<"ReduceKind", ["Sum", "Max", "Min", "Product"]>;
def Braze_MoveKind : Braze_Enum<"MoveKind", ["Gather", "Scatter", "Scatter_Add", "Running_Sum", "Running_Product"]>;

// The narrow terms that one instruction multiplies and adds for each 32 bits of its factors. Of quads, the first
// format is that of the first factor. Pairs of bfloat16 take subnormal numbers for zero.
def Braze_Terms : Braze_Enum<"Terms", ["BF16_Pairs", "I16_Pairs", "U8_I8_Quads", "I8_U8_Quads"]>;

class Braze_Op<string mnemonic, list<Trait> traits = []> : Op<Braze_Dialect, mnemonic, traits> {
  let hasVerifier = 1;
}

// Memory

def Braze_AllocOp : Braze_Op<"alloc"> {
  let summary = "A temporary buffer; memory planning gives it a byte offset in the arena";
  let description = [{
    A `prepared` buffer holds what is made of steady arguments alone. It lies outside the arena, and keeps its
    contents from call to call. Of a buffer that one band uses alone, each thread has its own first `per_thread`
    elements.
  }];
  let arguments = (ins OptionalAttr<Braze_Size>:$offset, UnitAttr:$prepared, OptionalAttr<Braze_Size>:$per_thread);
  let results = (outs Res<Braze_Buffer, "", [MemAlloc]>:$result);
  let assemblyFormat = "(`at` $offset^)? attr-dict `:` type($result)";
}

def Braze_ReadOp : Braze_Op<"read"> {
  let summary = "What a strided part of a buffer holds at this point of the program";
  let arguments = (ins Arg<Braze_Buffer, "", [MemRead]>:$buffer, Braze_Size:$offset, Braze_Sizes:$strides);
  let results = (outs Braze_Tensor:$result);
  let assemblyFormat = "$buffer `at` $offset `by` $strides attr-dict `:` type($buffer) `->` type($result)";
}

def Braze_WriteOp : Braze_Op<"write"> {
  let summary = "Stores a value in a strided part of a buffer";
  let arguments = (ins Braze_Tensor:$value, Arg<Braze_Buffer, "", [MemWrite]>:$buffer, Braze_Size:$offset,
                       Braze_Sizes:$strides);
  let assemblyFormat =
      "$value `,` $buffer `at` $offset `by` $strides attr-dict `:` type($value) `->` type($buffer)";
}

def Braze_CallOp : Braze_Op<"call", [MemoryEffects<[MemRead, MemWrite]>]> {
  let summary = "An op that the host computes; it may read every buffer, change those in `written`, and fail";
  let arguments = (ins StrAttr:$callee, I64Attr:$id, Variadic<Braze_Buffer>:$buffers, DenseI64ArrayAttr:$written);
  let assemblyFormat = "$callee `id` $id `writes` $written attr-dict (`(` $buffers^ `:` type($buffers) `)`)?";
}

def Braze_KernelOp : Braze_Op<"kernel", [IsolatedFromAbove, NoTerminator, SingleBlock,
                                         MemoryEffects<[MemRead, MemWrite]>]> {
  let summary = "Ops that run in one loop nest; the block's arguments stand for the buffers";
  let description = [{
    With `starts`, each block argument begins so many elements into its buffer.

    A `conditional` kernel runs only if its first buffer holds an i32 other than zero. One that `prepares` runs
    before the program, and only when a steady argument that it depends on has changed.

    Neighbours with one `band` number run block by block: a thread takes a position in the loops of `counts`, and
    runs each of them for it. `shifts` tells, for each buffer and loop, how many elements a step moves the buffer.
  }];
  let arguments = (ins Variadic<Braze_Buffer>:$buffers, UnitAttr:$conditional, UnitAttr:$prepares,
                       OptionalAttr<I64Attr>:$band, OptionalAttr<Braze_Sizes>:$counts,
                       OptionalAttr<Braze_Sizes>:$shifts, OptionalAttr<Braze_Sizes>:$starts);
  let regions = (region SizedRegion<1>:$region);
  let extraClassDeclaration = [{ static ::mlir::OperationName::HasTraitFn getHasTraitFn(); }];
  let assemblyFormat = "`(` $buffers `:` type($buffers) `)` attr-dict-with-keyword $region";
}

def Braze_MoveOp : Braze_Op<"move", [HasParent<"KernelOp">, MemoryEffects<[MemRead, MemWrite]>]> {
  let summary = "Moves elements between buffers where addresses depend on values, or values on the order";
  let description = [{
    It walks `sizes`. A placement is an offset followed by one stride for each dim. A gather adds the i64 from
    `offsets` to each source address, and a scatter to each target address; the dims along which the target's
    placement stands still are walked in order. A running sum or product is taken along the last dim.
  }];
  let arguments = (ins Braze_MoveKind:$kind, Braze_Sizes:$sizes, Braze_Buffer:$source, Braze_Sizes:$from,
                       Braze_Buffer:$target, Braze_Sizes:$to, Optional<Braze_Buffer>:$offsets,
                       OptionalAttr<Braze_Sizes>:$by);
  let assemblyFormat = "$kind $sizes $source $from `to` $target $to (`by` $offsets^ $by)? attr-dict `:` type(operands)";
}

// Values. `order` lists the dims from the outermost in memory to the innermost, should the value be stored.

def Braze_ConstantOp : Braze_Op<"constant", [Pure]> {
  let summary = "One number at every position";
  let arguments = (ins TypedAttrInterface:$value);
  let results = (outs Braze_Tensor:$result);
  let assemblyFormat = "`(` $value `)` attr-dict `:` type($result)";
}

def Braze_IotaOp : Braze_Op<"iota", [Pure]> {
  let summary = "An integer function of the position";
  let arguments = (ins AffineMapAttr:$map, OptionalAttr<Braze_Sizes>:$symbols);
  let results = (outs StaticShapeTensorOf<[I32, I64]>:$result);
  let assemblyFormat = "$map attr-dict `:` type($result)";
}

def Braze_ViewOp : Braze_Op<"view", [Pure]> {
  let summary = "result[i] = source[map(i)]: transposes, slices, broadcasts, windows and padding";
  let description = [{
    A position outside the source gives `fill`. With `dilation`, the map addresses a source whose elements
    lie that far apart, with `fill` between them. `symbols` are the sizes that the map's symbols stand for.
  }];
  let arguments = (ins Braze_Tensor:$source, AffineMapAttr:$map, OptionalAttr<TypedAttrInterface>:$fill,
                       OptionalAttr<DenseI64ArrayAttr>:$dilation, OptionalAttr<Braze_Sizes>:$symbols);
  let results = (outs Braze_Tensor:$result);
  let assemblyFormat = "$source `by` $map attr-dict `:` type($source) `->` type($result)";
}

def Braze_MapOp : Braze_Op<"map", [Pure]> {
  let summary = "An elementwise function of operands of one shape";
  let arguments = (ins Braze_MapKind:$kind, Variadic<Braze_Tensor>:$inputs, OptionalAttr<DenseI64ArrayAttr>:$order);
  let results = (outs Braze_Tensor:$result);
  let assemblyFormat = "$kind $inputs attr-dict `:` type($inputs) `->` type($result)";
}

def Braze_ReduceOp : Braze_Op<"reduce", [Pure]> {
  let summary = "Combines the elements along `axes`, which the result lacks";
  let description = [{
    With `stream = [column, lane]`, it is a matmul of few rows: a sum over the trailing dims of products whose
    second factor alone varies along `column`. Vectors run along `lane`, which is that dim or the last. Each
    product is fused with its addition. `terms` says that the factors of such dots fit that instruction.
  }];
  let arguments = (ins Braze_ReduceKind:$kind, Braze_Tensor:$input, DenseI64ArrayAttr:$axes,
                       OptionalAttr<DenseI64ArrayAttr>:$order, OptionalAttr<DenseI64ArrayAttr>:$stream,
                       OptionalAttr<Braze_Terms>:$terms);
  let results = (outs Braze_Tensor:$result);
  let assemblyFormat = "$kind $input `over` $axes attr-dict `:` type($input) `->` type($result)";
}

def Braze_ContractOp : Braze_Op<"contract", [Pure]> {
  let summary = "Sums lhs * rhs over the trailing dims, which the result lacks";
  let description = [{
    Both operands span the whole loop nest, as views; matmul and the three convolutions differ in those
    views alone. `channels` names two dims: the one that only `rhs` varies along, then the channel dim of
    `lhs`. A convolution also names its `batch` dim. With `terms`, each operand is an i32 that holds several
    terms.

    Layout assignment sets `columns`, the width of a register tile along `channels[0]`, and
    `dot` if vectors are to run along that summed dim instead of along the columns. `knobs` overrule the
    cost models; see ir/knobs.h.
  }];
  let arguments = (ins Braze_Tensor:$lhs, Braze_Tensor:$rhs, DenseI64ArrayAttr:$channels,
                       OptionalAttr<I64Attr>:$batch, OptionalAttr<I64Attr>:$columns, OptionalAttr<I64Attr>:$dot,
                       OptionalAttr<DenseI64ArrayAttr>:$order, OptionalAttr<DenseI64ArrayAttr>:$knobs,
                       OptionalAttr<Braze_Terms>:$terms);
  let results = (outs Braze_Tensor:$result);
  let assemblyFormat =
      "$lhs `,` $rhs `channels` $channels attr-dict `:` type($lhs) `,` type($rhs) `->` type($result)";
}

def Braze_AttentionOp : Braze_Op<"attention", [Pure]> {
  let summary = "softmax(scale * query * key + mask) * value, or its gradients";
  let description = [{
    Tensors are [batch, heads, positions, features]. Neighbouring heads may share their keys and values. A
    `causal` query sees the keys up to its own position.

    The forward pass takes the query, the key and the value. It gives the output, and the logarithm of each
    row's sum. The backward pass also takes the output's gradient, those logarithms, and each row's sum of the
    gradient times the output. It gives the three gradients. If it is `masked`, the mask comes next.

    Outside a kernel, the last operands are the results once more, as other ops compute them. Inside one, the
    gradients of the keys and values may have several heads for each, which are to be added up.
  }];
  let arguments = (ins Variadic<Braze_Tensor>:$values, F64Attr:$scale, UnitAttr:$causal, UnitAttr:$masked);
  let results = (outs Variadic<Braze_Tensor>:$results);
  let extraClassDeclaration = [{
    enum Input : uint8_t { kQuery, kKey, kValue, kGradient, kLogarithms, kExpected };
    struct Sizes {
      Size batch, heads, queries, keys, features, mixed;
    };

    bool is_backward() { return getNumResults() == 3; }
    size_t input_count() { return (is_backward() ? 6 : 3) + (getMasked() ? 1 : 0); }
    ::mlir::OperandRange inputs() { return getValues().take_front(input_count()); }
    ::mlir::Value operand(size_t position) { return getValues()[position]; }
    Sizes sizes();
  }];
  let assemblyFormat = "$values attr-dict `:` functional-type($values, $results)";
}
