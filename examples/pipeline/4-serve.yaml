# The newest checkpoint is the model. The KV cache spills from the GPUs to pooled memory, and from
# there to drives that they read directly.
name: serve
hosts: node-3
devices:
  - {kind: gpu, model: L40S, count: 2}
memory:
  - {size: 1TiB, mode: dax}
storage:
  - mount: /model
    checkpoints: {to: models/llm, restore: true}
  - {mount: /kv, drives: 2, gds: require}
