"""The benchmarks: their catalogue, their statistics, and the runner that starts workers."""
