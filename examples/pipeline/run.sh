#!/bin/sh
# Takes a running `laneyard demo` through each stage. Its sources are simulated, and never contacted.
set -eu
cd "$(dirname "$0")"
run() {
    printf '\n$ laneyard %s\n' "$*"
    laneyard "$@"
}

run sources create lake s3 https://s3.example.org/lake
run sources create models s3 https://s3.example.org/lake/runs --read-only
run sources create corpus lustre 192.0.2.7@o2ib:/corpus
run volumes create raw --size 5TB

run apply -f 1-ingest.yaml
run decompose ingest

run apply -f 2-preprocess.yaml
run decompose preprocess

run apply -f 3-train.yaml
run demo fault checkpoint node-1
run demo fault checkpoint node-2
run decompose train

run apply -f 4-serve.yaml
run decompose serve

run apply -f 5-archive.yaml
run demo fault checkpoint node-4
run decompose archive

run volumes delete raw --yes
