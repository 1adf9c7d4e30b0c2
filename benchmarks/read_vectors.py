"""Time and peak memory of reading a generated file shaped like the Tencent vectors (1.9 GB at the default size)."""

import argparse
import gzip
import resource
import sys
import tarfile
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from lebert.lexicons.vectors import read_word_vectors

# Rows repeat after this many, which makes writing fast; the period exceeds gzip's window.
DISTINCT_VECTORS = 1000


def make_word(row: int) -> str:
    return "".join(chr(0x4E00 + row // 1000**digit % 1000) for digit in range(3))


def make_vectors(dim: int) -> np.ndarray:
    return np.random.default_rng(0).normal(0, 0.2, (DISTINCT_VECTORS, dim)).round(6).astype("<f4")


def write_vector_file(path: Path, rows: int, dim: int, file_format: str) -> Path:
    if file_format == "binary":
        bodies = [vector.tobytes() for vector in make_vectors(dim)]
    else:
        bodies = [" ".join(f"{value:.6f}" for value in vector).encode() for vector in make_vectors(dim)]
    with gzip.open(path, "wb", compresslevel=1) if file_format == "gzip" else path.open("wb") as file:
        file.write(f"{rows} {dim}\n".encode())
        for row in range(rows):
            file.write(b"%s %s\n" % (make_word(row).encode(), bodies[row % DISTINCT_VECTORS]))
    if file_format != "tar.gz":
        return path
    with tarfile.open(path.with_suffix(".tar.gz"), "w:gz", compresslevel=1) as archive:
        archive.add(path, "vectors.txt")
    return path.with_suffix(".tar.gz")


def get_peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def measure_read(path: Path, rows: int, dim: int) -> str:
    imports, wall, cpu = get_peak_bytes(), time.perf_counter(), time.process_time()
    table = read_word_vectors(path, rows)
    wall, cpu, peak = time.perf_counter() - wall, time.process_time() - cpu, get_peak_bytes() - imports
    assert table.vectors.shape == (rows, dim) and table.words[-1] == make_word(rows - 1)
    np.testing.assert_allclose(table.vectors[-1], make_vectors(dim)[(rows - 1) % DISTINCT_VECTORS], atol=1e-6)
    return f"{wall:.1f} s wall, {cpu:.1f} s CPU, peak memory {peak / 1e9:.2f} GB beyond the imports"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--dim", type=int, default=200)
    parser.add_argument("--form", choices=["text", "binary", "gzip", "tar.gz"], default="text")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        path = write_vector_file(Path(directory) / "vectors", args.rows, args.dim, args.form)
        print(f"{args.rows:,} rows of {args.dim} as {args.form}: {path.stat().st_size / 1e9:.2f} GB on disk")
        # A new process, so that the peak memory is only the reader's.
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            print(process.submit(measure_read, path, args.rows, args.dim).result())


if __name__ == "__main__":
    main()
