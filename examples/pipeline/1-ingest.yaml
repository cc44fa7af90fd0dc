# Raw data lands from the object store on a volume, which keeps it. Composed again, it fetches only
# what has changed.
name: ingest
hosts: node-1
storage:
  - mount: /raw
    volume: raw
    stage_in: lake/crawl
