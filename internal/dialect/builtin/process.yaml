# Resource attributes: ours, nemo-lens's, XTuner's and OpenTelemetry's own.
process:
  run: [steplens.run.id, nemo.run.id, run.id, slurm.job.id]
  service: service.name
  instance: service.instance.id
  host: [host.name, k8s.node.name]
  pid: process.pid
  rank: dl.rank
  local_rank: dl.local_rank
  world_size: dl.world_size
