"""Holds this folder and docs/monitoring.md to what real directors give a real Prometheus.

Run it with `scripts/lab monitoring`, which sets LANEYARD_BIN and puts Prometheus on the path.
Everything listens on loopback.
"""

import base64
import json
import os
import re
import secrets
import shutil
import ssl
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any, TypeVar
from urllib.error import HTTPError
from urllib.parse import urlencode, urlsplit
from urllib.request import HTTPSHandler, ProxyHandler, Request, build_opener

import yaml
from standardwebhooks import Webhook

HERE = Path(__file__).resolve().parent
LANEYARD = os.environ["LANEYARD_BIN"]
PATIENCE_SECONDS = 60
DEMO_JOB = "laneyard-demo"
PROMQL_WORDS = {"and", "or", "unless", "bool", "offset"}

T = TypeVar("T")


class Failure(Exception):
    pass


def require_none(what: str, offenders: Iterable[str]) -> None:
    if found := sorted(offenders):
        raise Failure(f"{what}: {', '.join(found)}")


def eventually(attempt: Callable[[], T]) -> T:
    """Repeats it for as long as it fails, and gives up with its last complaint."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        try:
            return attempt()
        except Failure:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.1)


def run(*command: str | Path, given: str = "", status: int = 0) -> str:
    done = subprocess.run(
        command, input=given, capture_output=True, text=True, timeout=PATIENCE_SECONDS, check=False
    )
    if done.returncode != status:
        words = " ".join(map(str, command))
        raise Failure(f"`{words}` ended with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


def start(stack: ExitStack, log: Path, ready: str, *command: str | Path) -> re.Match[str]:
    """Runs a service until the stack is closed. Returns once it has printed `ready`."""
    with log.open("w") as file:
        process = stack.enter_context(subprocess.Popen(command, stdout=file, stderr=file))
    stack.callback(process.kill)

    def has_started() -> re.Match[str]:
        if found := re.search(ready, log.read_text()):
            return found
        raise Failure(f"{command[0]} has not started:\n{log.read_text()}")

    return eventually(has_started)


def get(url: str, headers: dict[str, str], ca: Path | None = None) -> str:
    tls = HTTPSHandler(context=ssl.create_default_context(cafile=ca))
    with build_opener(ProxyHandler({}), tls).open(Request(url, headers=headers), timeout=30) as it:
        return str(it.read().decode())


@dataclass
class Site:
    url: str
    token: str
    ca: Path | None = None

    def laneyard(self, words: str, status: int = 0) -> str:
        trust = ["--ca", str(self.ca)] if self.ca else []
        flags = ["--url", self.url, "--token", self.token, *trust]
        return run(LANEYARD, *words.split(), *flags, status=status)

    def scraper(self) -> "Site":
        """With the token that the example configuration asks for."""
        made = self.laneyard("tokens create prometheus --role viewer --rights audit -o json")
        return Site(self.url, json.loads(made)["token"], self.ca)

    def get(self, path: str, request_id: str = "lab") -> str:
        headers = {"Authorization": f"Bearer {self.token}", "X-Request-Id": request_id}
        return get(self.url + path, headers, self.ca)


def start_site(stack: ExitStack, folder: Path, *words: str | Path) -> Site:
    flags: list[str | Path] = ["--listen", "127.0.0.1:0", "--data-dir", folder, "-o", "json"]
    greeting = r'(?s)\{[^{]*"token": *"ly_[^}]*\}'
    said = json.loads(
        start(stack, folder.with_suffix(".log"), greeting, LANEYARD, *words, *flags)[0]
    )
    return Site(said["url"], said["token"], folder / "ca.pem" if said.get("ca") else None)


def make_everything_appear(demo: Site) -> None:
    for words in [
        "tenants create vision --gpu 8 --gpu 4:H100",
        "compose train --tenant vision --host node-1 --gpu 2 --storage /data,drives=2 --lease 8h",
        "compose bounced --host node-5 --gpu 1 --storage /data,drives=1,gds=prefer",
        "compose brief --host node-2 --nic 1",
        "decompose brief",
        "compose held --host node-3 --device gpu-1",
        "demo fault job gpu-1",
        "decompose held --no-wait",
        "demo fault narrow gpu-2",
        "demo fault errors gpu-3",
        "demo fault bar gpu-4",
    ]:
        demo.laneyard(words)
    demo.laneyard("compose unlucky --host node-2 --device gpu-4", status=1)
    demo.laneyard("demo fault silence node-4")


class Receiver(HTTPServer):
    """A webhook that refuses every event until it is told otherwise."""

    def __init__(self) -> None:
        self.secret = "whsec_" + base64.b64encode(secrets.token_bytes(32)).decode()
        self.status = 500
        self.posts: list[tuple[int, bytes, dict[str, str]]] = []
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                status, body = receiver.status, self.rfile.read(int(self.headers["content-length"]))
                receiver.posts.append((status, body, dict(self.headers)))
                self.send_response_only(status)
                self.end_headers()

        super().__init__(("127.0.0.1", 0), Handler)


def start_director(stack: ExitStack, work: Path) -> tuple[Site, Receiver]:
    """For what the demo lacks: TLS and a webhook."""
    receiver = stack.enter_context(Receiver())
    threading.Thread(target=receiver.serve_forever).start()
    stack.callback(receiver.shutdown)
    url = f"http://127.0.0.1:{receiver.server_port}/"
    hook = {"name": "lab", "url": url, "secret": receiver.secret, "types": ["tenant"]}
    (work / "director.yaml").write_text(json.dumps({"webhooks": [hook]}))
    director = start_site(stack, work / "director", "director", "--config", work / "director.yaml")
    director.laneyard("tenants create speech")
    return director, receiver


def check_webhook(receiver: Receiver, prometheus: "Prometheus") -> None:
    prometheus.require_series(['ALERTS{alertname="LaneyardWebhookFailing", job="laneyard"}'])
    receiver.status = 204
    eventually(
        lambda: require_none("no retry came", [] if receiver.posts[-1][0] == 204 else ["lab"])
    )
    events = [Webhook(receiver.secret).verify(body, headers) for _, body, headers in receiver.posts]
    ids = {headers["webhook-id"] for _, _, headers in receiver.posts}
    if len(ids) != 1 or {it["type"] for it in events} != {"tenant.created"}:
        raise Failure(f"the webhook was to get one event again and again, and got {ids}: {events}")


def check_log(director: Site, log: Path) -> None:
    try:
        director.get("/api/v1/backup", request_id="find-me")
    except HTTPError:
        pass
    lines = [json.loads(it) for it in log.read_text().splitlines() if "find-me" in it]
    found = [(it["span"]["id"], it["actor"], it["code"]) for it in lines]
    if found != [("find-me", "default/prometheus", "forbidden")]:
        raise Failure(f"a refused request was logged as {lines}")


class Prometheus:
    def __init__(self, stack: ExitStack, work: Path, director: Site, demo: Site) -> None:
        """Runs the example configuration at a quicker pace, with a second job for the demo."""
        assert director.ca
        shutil.copy(director.ca, work / "laneyard-ca.pem")
        shutil.copy(HERE / "alerts.yml", work)
        (work / "laneyard.token").write_text(director.token + "\n")
        file = Path(shutil.copy(HERE / "prometheus.yml", work))
        run("promtool", "check", "config", file)

        def at(site: Site) -> dict[str, Any]:
            return {"static_configs": [{"targets": [urlsplit(site.url).netloc]}]}

        config = yaml.safe_load(file.read_text())
        [example] = config["scrape_configs"]
        plain = {"job_name": DEMO_JOB, "authorization": {"credentials": demo.token}}
        config["scrape_configs"] = [example | at(director), plain | at(demo)]
        config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
        file.write_text(yaml.safe_dump(config))
        flags = [f"--config.file={file}", f"--storage.tsdb.path={work / 'series'}"]
        flags.append("--web.listen-address=127.0.0.1:0")
        log = work / "prometheus.log"
        ready = r'(?s)(?=.*ready to receive).*"Listening on".*? address=(127\.0\.0\.1:\d+)'
        self.address = start(stack, log, ready, "prometheus", *flags)[1]

    def query(self, expression: str) -> list[dict[str, str]]:
        """The labels of each series."""
        try:
            reply = get(
                f"http://{self.address}/api/v1/query?{urlencode({'query': expression})}", {}
            )
        except HTTPError as error:
            sys.exit(f"monitoring: Prometheus refuses `{expression}`: {error.read().decode()}")
        return [it["metric"] for it in json.loads(reply)["data"]["result"]]

    def require_series(self, expressions: Iterable[str]) -> None:
        wanted = set(expressions)
        eventually(
            lambda: require_none("nothing matches", (it for it in wanted if not self.query(it)))
        )


def selectors(expression: str) -> Iterator[str]:
    """Each metric that it names, with its matchers."""
    bare = re.sub(r"\b(by|without|on|ignoring|group_left|group_right) *\([^)]*\)", "", expression)
    for name, rest in re.findall(r"\b([A-Za-z_][\w:]*)(\{[^}]*\}| *\(|)", bare):
        if name not in PROMQL_WORDS and not rest.endswith("("):
            yield name + rest


def documented(kind: str) -> set[str]:
    """What the first column of a table names."""
    page = (HERE.parent / "docs/monitoring.md").read_text()
    section = page.split(f"\n## {kind}\n")[1].split("\n## ")[0]
    cells = re.findall(r"(?m)^\| (`.*?`) \|", section)
    return {name for cell in cells for name in re.findall(r"`(\w+)`", cell)}


def check_metrics(sites: list[Site]) -> None:
    listed = {f"laneyard_{it}" for it in documented("Metrics")}

    def read() -> tuple[list[str], set[str]]:
        pages = [it.get("/api/v1/metrics") for it in sites]
        # A family counts only once it has a sample.
        families = set(re.findall(r"(?m)^# TYPE (\w+) \w+\n\1", "\n".join(pages)))
        require_none("documented, but not exported", listed - families)
        return pages, families

    pages, families = eventually(read)
    require_none("exported, but not documented", families - listed)
    for page in pages:
        run("promtool", "check", "metrics", given=page)


def check_rules(prometheus: Prometheus) -> None:
    groups = yaml.safe_load((HERE / "alerts.yml").read_text())["groups"]
    rules = {rule["alert"]: rule["expr"] for group in groups for rule in group["rules"]}
    require_none("only in the rules, or only in the docs", rules.keys() ^ documented("Alerts"))
    prometheus.require_series(it for rule in rules.values() for it in selectors(rule))

    run("promtool", "test", "rules", HERE / "alerts.test.yml")
    tests = yaml.safe_load((HERE / "alerts.test.yml").read_text())["tests"]
    cases = [case for test in tests for case in test["alert_rule_test"]]
    for how, fires in [("firing", True), ("silent", False)]:
        shown = {it["alertname"] for it in cases if bool(it["exp_alerts"]) == fires}
        require_none(f"never tested {how}", rules.keys() - shown)

    def is_lifelike(series: str) -> bool:
        name, labels = series.split("{")
        return set(re.findall(r"(\w+)=", labels)) | {"__name__"} in map(set, prometheus.query(name))

    inputs = {it["series"] for test in tests for it in test["input_series"]}
    require_none(
        "tested with labels that are not exported", (it for it in inputs if not is_lifelike(it))
    )

    prometheus.require_series(
        f'ALERTS{{alertname="Laneyard{name}", {labels}}}'
        for name, labels in [
            ("HostAgentDown", 'name="node-4"'),
            ("ClaimsStuck", 'tenant="default"'),
            ("GdsFallback", 'tenant="default"'),
            ("LinkNarrow", 'agent="fabric:pcie"'),
        ]
    )


def check_dashboard(prometheus: Prometheus) -> None:
    def filled(expression: str) -> str:
        return expression.replace("$job", DEMO_JOB).replace("$tenant", ".*")

    dashboard = json.loads((HERE / "dashboard.json").read_text())
    targets = [it for panel in dashboard["panels"] for it in panel.get("targets", [])]
    queries = [filled(it["expr"]) for it in targets]
    legends = [re.findall(r"\{\{(\w+)\}\}", it["legendFormat"]) for it in targets]
    for variable in dashboard["templating"]["list"]:
        if variable["type"] == "query":
            [(series, label)] = re.findall(r"^label_values\((.*), (\w+)\)$", variable["query"])
            queries.append(filled(series))
            legends.append([label])
    prometheus.require_series([*queries, *(it for query in queries for it in selectors(query))])
    for query, labels in zip(queries, legends, strict=True):
        has = {label for series in prometheus.query(query) for label in series}
        require_none(f"`{query}` lacks labels that are shown", set(labels) - has)


def main() -> None:
    with ExitStack() as stack:
        work = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        for name in [it for it in os.environ if it.startswith("LANEYARD_")]:
            del os.environ[name]
        # The user's own demo and login are neither used nor replaced.
        os.environ.update(XDG_STATE_HOME=str(work), XDG_CONFIG_HOME=str(work))
        os.environ.update(LANEYARD_LOG_FORMAT="json")

        demo = start_site(stack, work / "demo", "demo", "--instant")
        director, receiver = start_director(stack, work)
        scrapers = [director.scraper(), demo.scraper()]
        prometheus = Prometheus(stack, work, *scrapers)
        make_everything_appear(demo)
        checks: dict[str, Callable[[], None]] = {
            # First, because the pause between its retries keeps doubling.
            "webhook": lambda: check_webhook(receiver, prometheus),
            "metrics": lambda: check_metrics(scrapers),
            "rules": lambda: check_rules(prometheus),
            "dashboard": lambda: check_dashboard(prometheus),
            "log": lambda: check_log(scrapers[0], work / "director.log"),
        }
        for name, check in checks.items():
            check()
            print(f"monitoring: {name} ok", flush=True)


if __name__ == "__main__":
    try:
        main()
    except Failure as failure:
        sys.exit(f"monitoring: {failure}")
