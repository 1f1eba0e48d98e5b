"""Run the named benchmarks, or all of them, in sequence.

python -m benchmarks DATA_DIRECTORY [NAME ...]
"""

import subprocess
import sys
from pathlib import Path

BENCHMARK_NAMES = (
    "pages",
    "timed",
    "synthetic",
    "accuracy",
    "detector_speed",
    "learners",
    "scan",
    "formats",
    "kafka_worker",
)

if __name__ == "__main__":
    data_directory, *names = sys.argv[1:]
    if not (Path(data_directory) / "streams").is_dir():
        sys.exit(f"no labeled streams in {data_directory}: pass DATA=DIRECTORY (see docs/benchmarks.md)")
    for name in names or BENCHMARK_NAMES:
        print(f"\n## {name}", flush=True)
        # A separate process gives each benchmark a fresh heap.
        subprocess.run([sys.executable, "-m", f"benchmarks.{name}", data_directory], check=True)
