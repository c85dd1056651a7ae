#pragma once

#include <ATen/MapAllocator.h>
#include <c10/core/StorageImpl.h>

// Whose memory a storage has, as its allocator and its deleter tell.
namespace braze::internal {

/// Whether LibTorch allocated the memory. Any other may change or vanish behind its back.
bool is_owned(const c10::StorageImpl& storage);

/// Null unless the memory is a private mapping of a file, as weights from safetensors or
/// `torch.load(mmap=True)` are. Only LibTorch has its address, but several storages may cover it.
const at::MapAllocator* mapped_file_of(const c10::StorageImpl& storage);

/// Whether only this process can write the memory, and only through a pointer that LibTorch has given out.
bool is_private(const c10::StorageImpl& storage);

/// That of the allocator from which programs take their results.
void set_private_deleter(c10::DeleterFnPtr deleter);

}  // namespace braze::internal
