#!/bin/sh
# Borrows GPUs for as long as a command runs. It needs curl 7.71 or later, and jq.
# Usage: LANEYARD_URL=... LANEYARD_TOKEN=... job.sh NAME HOST GPUS COMMAND...
set -eu
name=$1 host=$2 gpus=$3
shift 3

# Every request can be repeated, so curl may try again whatever has gone wrong on the way. The
# token goes in through a pipe, where other users cannot see it.
call() {
    echo "Authorization: Bearer $LANEYARD_TOKEN" |
        curl --silent --show-error --retry 10 --retry-all-errors --header @- \
            --request "$1" "${LANEYARD_URL%/}/api/v1/compositions/$name?$2" ${3:+--data "$3"}
}

# The reply is empty once it has gone.
release() {
    while reply=$(call DELETE wait=30s) && [ -n "$reply" ]; do
        printf %s "$reply" | jq --exit-status .state >/dev/null || return
    done
}

spec=$(jq --null-input --arg host "$host" --arg gpus "$gpus" \
    '{hosts: [$host], devices: [{kind: "gpu", count: $gpus}]}')
trap release EXIT
trap 'exit 1' INT TERM
while :; do
    reply=$(call PUT 'wait=30s&resize=false' "$spec")
    case $(printf %s "$reply" | jq --raw-output '.code // .state') in
    ready) break ;;
    composing) ;;
    insufficient_capacity)
        echo "Waiting for room" >&2
        sleep 1
        ;;
    *)
        # The name may be someone else's.
        [ "$(printf %s "$reply" | jq --raw-output .code)" = composition_failed ] || trap - EXIT
        printf %s "$reply" | jq --raw-output '.detail // .state' >&2
        exit 1
        ;;
    esac
done

CUDA_VISIBLE_DEVICES=$(printf %s "$reply" | jq --raw-output '[.claims[].uuid] | join(",")') "$@"
