"""What is known of native code, which a trace cannot look into. A call that uses any other is not replayed.

Each table maps a module to names, both as shell patterns.
"""

import fnmatch
import re


def _pattern(table: dict[str, str]) -> re.Pattern[str]:
    names = (f"{module}.{name}" for module, names in table.items() for name in names.split())
    return re.compile("|".join(map(fnmatch.translate, names)))


STATELESS_TYPES = _pattern(
    {
        "builtins": "instancemethod PyCapsule odict_keys odict_values odict_items *Error *Exception *Warning",
        "*collections": "_tuplegetter",
        "functools": "_lru_list_elem",
        "typing": "*",
        "_abc": "_abc_data",
        "sys": "version_info float_info flags",
        "pybind11_builtins": "*",
        "numpy": "ndarray ufunc dtype dtypes.* _DTypeMeta _ArrayFunctionDispatcher",
        "torch": "Size Stream finfo iinfo return_types.* ScriptModule ScriptMethod jit.ScriptFunction",
        "torch._C": """TensorBase _TensorMeta _EngineBase _VariableFunctionsClass DispatchKeySet
            _CudaStreamBase _CudaDeviceProperties FunctionSchema ParameterDict BufferDict ModuleDict""",
        "braze._C": "Function",
    }
)
"""Their objects have no state, or guards cover it in another way."""

TRANSIENT_TYPES = _pattern(
    {
        "itertools": "*",
        "*collections": "*",
        "functools": "*",
        "re": "*",
        "_sre": "*",
        "_contextvars": "Token Context",
        "numpy": "flatiter *flagsobj",
        "torch": "ScriptObject",
        "torch._C": """_FunctionBase DisableTorchFunction* _InferenceMode _DisableFuncTorch
            _DisableTorchDispatch _AutoDispatchBelowAutograd _??cludeDispatchKeyGuard _SDPAParams
            _profiler._RecordFunctionFast""",
    }
)
"""Their objects are harmless if the call itself has made them."""

_WHOLE_MODULES = "math cmath _operator itertools _functools _collections _bisect _heapq _sre _string _typing"

PURE_FUNCTIONS = _pattern(
    {
        **dict.fromkeys(_WHOLE_MODULES.split(), "*"),
        "builtins": """abs all any ascii bin callable chr divmod format globals hash hex isinstance issubclass
            iter len max min next oct ord pow repr round sorted sum""",
        "sys": "exc_info exception intern is_finalizing getrecursionlimit",
        "posix": "fspath",
        "_codecs": "*code",
        "*contextvars": "copy_context",
        "_abc": "_abc_instancecheck _abc_subclasscheck",
        "numpy": "*",
        # The recorder judges ops.
        "torch._ops": "aten.* prims.* profiler.*",
        "torch._C": """_VariableFunctionsClass.* TensorBase.* _nn.* _fft.* _linalg.* _special.*
            _functorch.* _dynamo.eval_frame.*""",
        # These read or set what is in a replay's key, or what no op's result depends on.
        "torch*": """is_grad_enabled _set_grad_enabled _*_fwd_grad_enabled is_inference_mode_enabled
            get_default_dtype _set_default_dtype _set_deterministic_algorithms
            is_autocast_* [gs]et_autocast_* _is_autocast_available autocast_*_nesting clear_autocast_cache
            _has_torch_function* _*_torch_function_stack _get_function_stack_at _disabled_torch_function_impl
            _set_sdp_use_* _[gs]et_sdp_priority_order _get_*_sdp_enabled
            _log_api_usage_once _*_tls _set_multithreading_enabled _infer_size _dispatch_keys _add_docstr
            _group_tensors_by_device_and_dtype _cuda_getCurrentStream _cuda_*xchangeDevice
            _cuda_isCurrentStreamCapturing _cuda_setStream _accelerator_getStream _get_dispatch_mode""",
        "braze._C": "*",
    }
)
"""They use their arguments alone."""

IMPURE_FUNCTIONS = _pattern(
    {
        "numpy*": "from* set* _set* load* _load* empty* random.*",
        "torch*": "from_file manual_seed _print print warn save _cufft_*",
    }
)
"""The exceptions to that table."""

GETTERS = _pattern(
    {
        "torch*": """is_* _is_* get_* _get_* _has_* _len_* peek_* _are_* _*_get[A-Z]* _*_is[A-Z]* _*_is_*
            _*_enabled""",
        "_thread": "get_ident",
        "posix": "getpid",
        "_abc": "get_cache_token",
    }
)
"""Called without arguments, they tell some setting and do nothing else. Guards call them too."""

UNGUARDED_ATTRIBUTES = frozenset(
    {"__reduce__", "__reduce_ex__", "__getstate__", "__dir__", "__subclasses__", "tb_frame", "gi_frame"}
    | {"_version", "_base", "_cdata", "_is_view", "_use_count", "storage_offset", "is_pinned", "is_set_to"}
    | {"cache_info", "tofile", "dump", "ctypes", "save", "save_to_buffer"}
    | {"synchronize", "query", "wait_event", "wait_stream", "record_event"}
)
"""Of the types above: they have effects, or tell of what no guard covers."""

HARDWARE_QUERIES = frozenset({"_raw_device_count_nvml", "_raw_device_uuid_nvml", "get_device_properties"})
"""Of torch.cuda. They ask for what never changes. Autocast calls them, and Adam under Lightning."""

SCRIPT_EFFECTS = re.compile(
    r"\b(prim::(?:Print|TimePoint|CallMethod)|aten::(?:manual_seed|warn|save))\b(?:.* # (.*:\d+):\d+)?"
)
"""In a TorchScript graph, with its source line."""
