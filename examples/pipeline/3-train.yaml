# Each host gets its shard of the training set. The job finishes a checkpoint by writing
# /ckpt/NAME/DONE on every host, and a second run starts from the newest one.
name: train
hosts: [node-1, node-2]
devices:
  - {kind: gpu, model: H100, count: 4}
storage:
  - mount: /data
    drives: 2
    gds: require
    stage_in: {from: lake/tokens, shard: true}
  - mount: /ckpt
    checkpoints: {to: lake/runs/llm, keep: 2, rate: 2GB/s, restore: true}
