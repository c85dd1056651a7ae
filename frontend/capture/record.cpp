#include "frontend/capture/record.h"

namespace braze::internal {
namespace {

template <typename Integer>
bool all_in(const IndexRange& range, const at::Tensor& indices) {
  const at::Tensor dense = indices.contiguous();
  return std::ranges::all_of(std::span(dense.const_data_ptr<Integer>(), dense.numel()), [&](int64_t value) {
    return (value >= range.lowest && value < range.size) || value == range.ignored;
  });
}

bool are_all_probabilities(const at::Tensor& labels) {
  const at::Tensor dense = labels.contiguous();
  const auto holds = [&]<typename Real>() {
    return std::ranges::all_of(std::span(dense.const_data_ptr<Real>(), dense.numel()),
                               [](double value) { return value >= 0 && value <= 1; });
  };
  switch (dense.scalar_type()) {
    case c10::kFloat:
      return holds.operator()<float>();
    case c10::kDouble:
      return holds.operator()<double>();
    case c10::kBFloat16:
      return holds.operator()<c10::BFloat16>();
    case c10::kHalf:
      return holds.operator()<c10::Half>();
    default:
      return false;
  }
}

}  // namespace

bool IndexRange::holds(const at::Tensor& indices) const {
  if (are_probabilities) return are_all_probabilities(indices);
  if (indices.scalar_type() == c10::kInt) return all_in<int32_t>(*this, indices);
  if (indices.scalar_type() == c10::kByte) return all_in<uint8_t>(*this, indices);
  return indices.scalar_type() == c10::kLong && all_in<int64_t>(*this, indices);
}

void RecordedOp::for_each_tensor(c10::function_ref<void(const TensorRef&)> visit) const {
  for (const std::vector<Item>* items : {&arguments, &results}) {
    for (const Item& item : *items) {
      for (const TensorRef& tensor : item.tensors) {
        if (tensor.has_data()) visit(tensor);
      }
    }
  }
}

void RecordedOp::for_each_written(c10::function_ref<void(const TensorRef&)> visit) const {
  for (size_t position = 0; position < arguments.size(); ++position) {
    for (const TensorRef& tensor : arguments[position].tensors) {
      if (tensor.has_data() && has_bit(written, position)) visit(tensor);
    }
  }
}

void RecordedOp::for_each_result(c10::function_ref<void(int32_t, size_t)> visit) const {
  auto bytes = result_bytes.begin();
  for (const Item& result : results) {
    for (const TensorRef& tensor : result.tensors) {
      if (tensor.has_data()) visit(tensor.slot, *bytes++);
    }
  }
}

std::vector<const RecordedOp*> Node::path() const {
  std::vector<const RecordedOp*> ops(depth);
  for (const Node* node = this; node->depth > 0; node = node->parent) ops[node->depth - 1] = &node->op;
  return ops;
}

size_t SignatureHash::operator()(const Signature& signature) const {
  return std::hash<std::string_view>()(
      {reinterpret_cast<const char*>(signature.data()), signature.size() * sizeof(int64_t)});
}

Node* RecordTree::find(Node* parent, const Signature& signature) {
  if (parent->last_child != nullptr && *parent->last_child->signature == signature) return parent->last_child;
  const auto entry = children_.find(signature);
  return entry == children_.end() ? nullptr : parent->last_child = entry->second;
}

Node* RecordTree::add(const Signature& signature, Node node) {
  // Another thread may have recorded the same op meanwhile.
  const auto [entry, is_new] = children_.try_emplace(signature);
  if (is_new) {
    node.signature = &entry->first;
    entry->second = &nodes_.emplace_back(std::move(node));
  }
  return entry->second;
}

}  // namespace braze::internal
