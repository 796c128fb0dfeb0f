"""Everything that gpumon concludes from a stream of snapshots."""
