"""Times several systems in turn, round after round, each in a process of its own so that its memory is its own."""

import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median

import torch

_system = None


def _start(make, args):
    global _system
    from transformers.utils import logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()
    _system = make(*args)


def _measure(work):
    return _system(work), read_peak_gigabytes()


def read_peak_gigabytes(pid="self"):
    # getrusage would count the parent's peak too. A finished process has no value.
    match = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(match[1]) / 2**20 if match else 0


def describe_hardware():
    if torch.cuda.is_available():
        return torch.cuda.get_device_name()
    cpu = torch.cpu.get_capabilities()
    features = [name for name in ("avx2", "avx512_f", "avx512_bf16", "avx512_vnni", "amx_bf16") if cpu.get(name)]
    return f"{cpu['cpu_name']} ({', '.join(features)}), {torch.get_num_threads()} threads"


class Comparison:
    """`systems` maps a name to (make, *args). What `make(*args)` returns takes the work and gives its rate."""

    def __init__(self, systems):
        spawn = multiprocessing.get_context("spawn")
        self.workers = {
            name: ProcessPoolExecutor(1, spawn, _start, (make, args)) for name, (make, *args) in systems.items()
        }

    def warm_up(self, work):
        for future in [worker.submit(_measure, work) for worker in self.workers.values()]:
            future.result()

    def run(self, title, rounds):
        """Print each system's rate over `rounds` of work, and its ratio to the first system in the same round.

        Returns the median ratios.
        """
        results = [{name: w.submit(_measure, work).result() for name, w in self.workers.items()} for work in rounds]
        medians = {}
        first = next(iter(self.workers))
        print(f"\n{title}; {describe_hardware()}\n")
        print("| System | Characters a second | Ratio (range) | Peak GB |\n|---|---|---|---|")
        for name in self.workers:
            rate = median(result[name][0] for result in results)
            ratios = [result[name][0] / result[first][0] for result in results]
            medians[name] = median(ratios)
            spread = f"{medians[name]:.2f} ({min(ratios):.2f}–{max(ratios):.2f})"
            print(f"| {name} | {rate:,.0f} | {spread} | {results[-1][name][1]:.1f} |", flush=True)
        return medians

    def close(self):
        for worker in self.workers.values():
            worker.shutdown()
