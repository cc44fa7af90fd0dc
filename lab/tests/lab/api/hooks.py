"""Steers some of Schemathesis's requests to things that exist, and records how each was answered."""

import itertools
from collections import defaultdict
from pathlib import Path

import schemathesis

NAMES = {
    "compositions": "comp",
    "volumes": "vol",
    "regions": "reg",
    "sources": "nas",
    "devices": "nvme-16",
    "hosts": "node-5",
    "fabrics": "pcie",
    "tenants": "default",
    "tokens": "spare",
    "enrolments": "spare",
}
BODIES = {
    "put_composition": {"hosts": ["node-3"], "devices": [{"kind": "gpu", "count": 3}]},
    "move_devices": {"ids": ["fpga-1"]},
    "remove_devices": {"ids": ["nic-1"]},
    "adopt_devices": {"ids": ["gpu-20"]},
    "create_enrolment": {"kind": "host", "name": "spare"},
    "renew_composition": {"expires_at": None},
    "put_tenant": {},
    "put_volume": {"drives": 1},
    "put_region": {"size": "8GiB"},
    "put_source": {"kind": "nfs", "address": "nas.example.org:/corpus"},
}
turns = defaultdict(itertools.count)


@schemathesis.hook
def before_call(_context, case, _kwargs):
    operation = case.operation.definition.raw["operationId"]
    query = case.query if isinstance(case.query, dict) else {}
    # A wait would only slow the run, and without its token it could show nothing more.
    if query.get("wait") and any(digit in str(query["wait"]) for digit in "123456789"):
        query["wait"] = "10ms"
    if operation == "revoke_token" and (case.path_parameters or {}).get("name") == "admin":
        case.path_parameters["name"] = "spare"

    turn = next(turns[operation])
    if turn % 2 or case.method.upper() != case.operation.method.upper():
        return
    # Replacing or decomposing `comp` would leave the other operations nothing to show.
    is_drastic = operation in ("put_composition", "delete_composition")
    name = "fresh" if is_drastic else NAMES.get(case.path.split("/")[1])
    real = {"name": name, "id": name, "kind": "host", "host": "node-2", "chassis": "chassis-2"}
    case.path_parameters = {key: real[key] for key in real if "{" + key + "}" in case.path}
    query.pop("tenant", None)
    if turn % 8 == 0:
        case.query = {}
        for header in ("If-Match", "If-None-Match"):
            (case.headers or {}).pop(header, None)
        if operation in BODIES:
            case.body, case.media_type = BODIES[operation], "application/json"
        if operation == "size":
            case.query = {"drives": 8}
        if operation == "judge_capture":
            case.body, case.media_type = Path("capture").read_bytes(), "application/octet-stream"


@schemathesis.hook
def after_call(_context, case, response):
    with open("replies", "a", encoding="utf-8") as replies:
        print(case.operation.definition.raw["operationId"], response.status_code, file=replies)
