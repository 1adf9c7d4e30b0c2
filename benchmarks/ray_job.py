"""Tag Parquet files with two workers on a local Ray cluster that uses the loopback interface only.

python benchmarks/ray_job.py MODEL input.parquet output_directory
"""

import os
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def start_local_cluster():
    """Start Ray with two CPUs. Call this before Ray is imported: it sets this process's environment variables."""
    # A short path, because Ray creates Unix sockets in it.
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as directory:
        # Without this file in HOME, Ray queries the cloud providers' metadata services, even with usage statistics off.
        Path(directory, "ray_bootstrap_config.yaml").write_text("{}")
        os.environ.setdefault("HF_HOME", str(Path.home() / ".cache/huggingface"))
        os.environ |= {"HOME": directory, "RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        import ray

        options = {"_node_ip_address": "127.0.0.1", "_temp_dir": directory, "object_store_memory": 2**28}
        ray.init("local", num_cpus=2, num_gpus=0, include_dashboard=False, **options)
        try:
            yield
        finally:
            ray.shutdown()


def tag_parquet(model, input_path, output_directory):
    import ray.data

    from lebert.integrations.ray_data import tag_dataset

    # Half a CPU per worker, so that the tasks that read and write can be scheduled too.
    tag_dataset(ray.data.read_parquet(input_path), model, num_workers=2, num_cpus=0.5).write_parquet(output_directory)


if __name__ == "__main__":
    with start_local_cluster():
        tag_parquet(*sys.argv[1:])
