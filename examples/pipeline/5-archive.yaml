# Whatever a job finishes under /out goes to a cheaper class of storage, and leaves the drives.
name: archive
hosts: node-4
storage:
  - {mount: /corpus, source: corpus, read_only: true, gds: "off"}
  - mount: /out
    checkpoints: {to: lake/archive, keep: 0, storage_class: GLACIER_IR}
