"""Measures the throughput of robustqa and its baselines, with the same windows and threads.

python benchmarks/speed.py FILE... [--case NAME] [--only NAME] [--model M] [--rounds N] [--json]
"""

import argparse
import json
import platform
import statistics
import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from throughput.cases import CASES, BenchmarkCase
from throughput.runner import BenchmarkConfig, Measurement, run_round_robin

from robustqa.cli.output import print_line, print_table
from robustqa.model.pretrained import find_model

DEFAULT_MODEL = "distilbert/distilbert-base-uncased-distilled-squad"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--case", action="append", choices=CASES, help="default: all")
    parser.add_argument("--only", action="append", help="an implementation's name; default: all")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()

    report: dict[str, Any] = {"machine": describe_machine(), "model": options.model, "cases": {}}
    model = find_model(options.model)
    with tempfile.TemporaryDirectory() as temp_directory:
        config = BenchmarkConfig(model, options.files, options.rounds, Path(temp_directory))
        for case_name in options.case or CASES:
            case = CASES[case_name]
            implementations = {
                name: implementation
                for name, implementation in case.build_implementations(config).items()
                if not options.only or name in options.only
            }
            summary = summarize_case(case, run_round_robin(implementations, config))
            report["cases"][case_name] = summary
            if not options.json:
                print_summary(case_name, summary)
    print_line(json.dumps(report if options.json else report["machine"], indent=2))


def describe_machine() -> dict[str, Any]:
    features = torch.cpu.get_capabilities()
    return {
        "processor": features.get("cpu_name", platform.processor()),
        "bf16": bool(features.get("avx512_bf16") or features.get("amx_bf16")),
        "threads": torch.get_num_threads(),
        "gpu": torch.cuda.get_device_name() if torch.cuda.is_available() else None,
        **{name: version(name) for name in ("torch", "transformers", "onnxruntime")},
    }


def summarize_case(case: BenchmarkCase, measurements: dict[str, Measurement]) -> dict[str, Any]:
    throughputs = {name: measurement.throughputs for name, measurement in measurements.items()}
    ratios = []
    for subject, prefix in case.comparisons:
        baselines = [name for name in throughputs if name.startswith(prefix) and name != subject]
        if baselines and subject in throughputs:
            fastest = max(baselines, key=lambda name: statistics.median(throughputs[name]))
            pairs = zip(throughputs[subject], throughputs[fastest], strict=True)
            round_ratios = [value / baseline for value, baseline in pairs]
            ratios.append({"of": subject, "to": fastest, **summarize_values(round_ratios)})
    implementations = {
        name: {**summarize_values(values), "peak_megabytes": measurements[name].peak_megabytes}
        for name, values in throughputs.items()
    }
    return {"unit": case.unit, "implementations": implementations, "ratios": ratios}


def summarize_values(values: list[float]) -> dict[str, float]:
    return {"median": statistics.median(values), "min": min(values), "max": max(values)}


def print_summary(case_name: str, summary: dict[str, Any]) -> None:
    rows = [[name, *values.values()] for name, values in summary["implementations"].items()]
    print_table(f"{case_name}, in {summary['unit']}", ["", "Median", "Min", "Max", "Peak MB"], rows)
    for ratio in summary["ratios"]:
        print_line("{of} / {to}: {median:.2f}x ({min:.2f} to {max:.2f})".format(**ratio))
    print_line()


if __name__ == "__main__":
    main()
