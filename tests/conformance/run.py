"""Compares compiled with eager over PyTorch's OpInfo and ModuleInfo databases."""

import argparse
import collections
import os
import sys
import warnings
from pathlib import Path

warnings.simplefilter("ignore")

import torch  # noqa: E402
from databases import MODULES, OPS, check_module, check_op  # noqa: E402
from harness import run_jobs  # noqa: E402
from libraries import TARGETS  # noqa: E402

DTYPES = ("float32", "float64", "bfloat16", "int64")
KINDS = ("compiled", "no kernel", "partly", "LibTorch", "wrong")


def kind_of(verdict):
    if verdict.faults:
        return "wrong"
    if verdict.fallbacks or verdict.breaks:
        return "partly" if verdict.compiled else "LibTorch"
    return "compiled" if verdict.compiled else "no kernel"


def counts_table(results, dtypes):
    lines = [
        "| Database | Type | Cases | "
        + " | ".join(kind.capitalize().replace("Libtorch", "LibTorch") for kind in KINDS)
        + " |",
        "|---" * 8 + "|",
    ]
    for title, names in (("OpInfo", OPS), ("ModuleInfo", MODULES)):
        for dtype in dtypes:
            verdicts = [verdict for (name, of), verdict in results.items() if of == dtype and name in names]
            counts = collections.Counter(map(kind_of, verdicts))
            if verdicts:
                cases = sum(verdict.cases for verdict in verdicts)
                lines.append(
                    f"| {title} | {dtype} | {cases} | "
                    + " | ".join(str(counts[kind]) for kind in KINDS)
                    + " |"
                )
    return "\n".join(lines)


def document(results, dtypes, arguments):
    by_kind = collections.defaultdict(list)
    for (name, dtype), verdict in sorted(results.items()):
        if dtype == dtypes[0]:
            by_kind[kind_of(verdict)].append((name, verdict))

    def listed(kind):
        return ", ".join(f"`{name}`" for name, _ in by_kind[kind]) or "None."

    def computed(verdict):
        names = sorted(op.removeprefix("aten::") for op in verdict.fallbacks)
        return ", ".join(names) or "Nothing, but it has a graph break"

    partly = "\n".join(f"| `{name}` | {computed(verdict)} |" for name, verdict in by_kind["partly"])
    limits = "".join(
        f" --{name.replace('_', '-')} {value}"
        for name in ("samples", "other_samples")
        if (value := getattr(arguments, name))
    )
    return f"""# Operators

`tools/conformance --dtypes {" ".join(dtypes)}{limits} --document docs/operators.md` writes this page.
It takes the samples of the OpInfo and ModuleInfo databases of torch {torch.__version__}, and adds in-place,
strided and special-valued ones. It compares compiled with eager on three calls of each: values, gradients,
strides, shared storage and errors.

| An entry is | If |
|---|---|
| Compiled | Generated kernels ran, and no sample had a fallback or a graph break, forward or backward. |
| No kernel | It needs none, as a view does. |
| Partly | Generated kernels ran, but some sample had a fallback or a graph break. |
| LibTorch | LibTorch computes all of it. |
| Wrong | A sample differed from eager, or crashed. |

{counts_table(results, dtypes)}

The lists below are for {dtypes[0]}.

## Compiled

{listed("compiled")}

## No kernel

{listed("no kernel")}

## Partly compiled

| Entry | LibTorch computes, in some sample |
|---|---|
{partly}

## Left to LibTorch

{listed("LibTorch")}

## Wrong

{listed("wrong")}
"""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="entries, such as addmm or nn.Conv2d; by default all")
    parser.add_argument(
        "--dtypes",
        nargs="+",
        default=DTYPES,
        choices=[*DTYPES, "float16", "int32", "int16", "int8", "uint8", "bool"],
    )
    parser.add_argument("--samples", type=int, help="at most so many of each entry, evenly spread")
    parser.add_argument("--other-samples", type=int, help="the same, for the types after the first")
    parser.add_argument("--every", type=int, default=1, help="take only every so-manieth entry")
    parser.add_argument("--first", type=int, default=0, help="the number of the entry to start at")
    parser.add_argument("--verbose", action="store_true", help="name each entry as it starts")
    parser.add_argument("--processes", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--document", type=Path, help="where to write the page of operators")
    parser.add_argument("--library", choices=TARGETS, help="export each case, and run it there")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu", help="where the tensors lie")
    parser.add_argument("--changing-sizes", action="store_true", help="give each call other sizes")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in OPS | MODULES]:
        parser.error(f"no entry is called {', '.join(unknown)}")

    def work(job):
        name, dtype = job
        if arguments.verbose:
            print(f"entry {entries.index(name)}: {name}", file=sys.stderr, flush=True)
        limit = (
            arguments.samples
            if dtype == arguments.dtypes[0]
            else arguments.other_samples or arguments.samples
        )
        return (check_op if name in OPS else check_module)(
            name, getattr(torch, dtype), limit, arguments.library, arguments.device, arguments.changing_sizes
        )

    entries = [*OPS, *MODULES]
    names = arguments.names or entries[arguments.first :: arguments.every]
    results = {}
    jobs = [(name, dtype) for dtype in arguments.dtypes for name in names]
    for done, (job, verdict) in enumerate(run_jobs(work, jobs, arguments.device, arguments.processes), 1):
        if done % 100 == 0:
            print(f"{done} of {len(jobs)}: {job[0]}, {job[1]}", file=sys.stderr, flush=True)
        for fault in verdict.faults[:3]:
            print(f"{job[0]}, {job[1]}, {fault}", flush=True)
        if verdict.cases or verdict.faults:
            results[job] = verdict
    print(counts_table(results, arguments.dtypes))
    if arguments.changing_sizes:
        print(f"{sum(verdict.symbolic for verdict in results.values())} cases had symbolic graphs.")
    if arguments.document:
        arguments.document.write_text(document(results, arguments.dtypes, arguments))
    sys.exit(any(verdict.faults for verdict in results.values()))


if __name__ == "__main__":
    main()
