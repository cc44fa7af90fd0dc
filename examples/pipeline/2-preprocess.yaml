# GPUs decode what was ingested, and write the training set to a parallel file system. That is
# reached by RDMA, so a NIC is composed beside them.
name: preprocess
hosts: node-2
devices:
  - {kind: gpu, model: H100, count: 2}
storage:
  - {mount: /raw, volume: raw, read_only: true}
  - {mount: /corpus, source: corpus, gds: require}
