"""Borrows GPUs for as long as a command runs, through a client generated from the API's description.

Usage: LANEYARD_URL=... LANEYARD_TOKEN=... python job.py NAME HOST GPUS COMMAND...
"""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from laneyard_client import AuthenticatedClient
from laneyard_client.api.compositions import delete_composition, put_composition
from laneyard_client.models import (
    Code,
    Composition,
    CompositionState,
    DeviceRequest,
    Kind,
    Problem,
    Spec,
)


@contextmanager
def changes(client: AuthenticatedClient) -> Iterator[Iterator[str]]:
    """Gives an item whenever something may have changed. The generator knows no streams."""
    with client.get_httpx_client().stream("GET", "/events", params={"changes": True}) as stream:
        yield (line for line in stream.iter_lines() if line == "event: changed")


def compose(client: AuthenticatedClient, name: str, spec: Spec) -> Composition:
    # Opened first, so that nothing freed between a refusal and the wait is missed.
    with changes(client) as news:
        while True:
            match put_composition.sync(name, client=client, body=spec, wait="30s", resize=False):
                case Composition(state=CompositionState.READY) as ready:
                    return ready
                case Problem(code=Code.INSUFFICIENT_CAPACITY):
                    print("Waiting for room", file=sys.stderr)
                    next(news)
                case Problem(detail=detail):
                    sys.exit(detail)


def release(client: AuthenticatedClient, it: Composition) -> None:
    """Leaves it alone if someone else has changed it, or has used the name again."""
    reply = delete_composition.sync(it.name, client=client, if_match=it.etag, wait="10m")
    if isinstance(reply, Problem):
        sys.exit(reply.detail)


def main(name: str, host: str, gpus: str, *command: str) -> int:
    url, token = os.environ["LANEYARD_URL"], os.environ["LANEYARD_TOKEN"]
    spec = Spec(hosts=[host], devices=[DeviceRequest(kind=Kind.GPU, count=int(gpus))])
    with AuthenticatedClient(f"{url.rstrip('/')}/api/v1", token) as client:
        try:
            composition = compose(client, name, spec)
        except KeyboardInterrupt:
            delete_composition.sync(name, client=client)
            raise
        try:
            uuids = ",".join(str(claim.uuid) for claim in composition.claims)
            return subprocess.call(command, env=os.environ | {"CUDA_VISIBLE_DEVICES": uuids})
        finally:
            release(client, composition)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.exit(main(*sys.argv[1:]))
