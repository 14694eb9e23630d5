# Resource attributes: ours, nemo-lens's, XTuner's and OpenTelemetry's own.
# After its release 0.1, nemo-lens put nv. before the names of the rank.
process:
  run: [steplens.run.id, nemo.run.id, run.id, slurm.job.id]
  service: service.name
  instance: service.instance.id
  host: [host.name, k8s.node.name]
  pid: process.pid
  rank: [dl.rank, nv.dl.rank]
  local_rank: [dl.local_rank, nv.dl.local_rank]
  world_size: [dl.world_size, nv.dl.world_size]
