"""The agent's HTTP server: /healthz, /healthz/NAME, /metrics and /pods."""

from __future__ import annotations

import json
import socket
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import TYPE_CHECKING

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric

from nodekit import pleg

if TYPE_CHECKING:
    from agent import Agent


class Server(ThreadingTCPServer):
    """Answers from what the agent knows already, so no request waits for the node."""

    allow_reuse_address = daemon_threads = True

    def __init__(self, agent: Agent, address: str, port: int) -> None:
        self.address_family = socket.AF_INET6 if ":" in address else socket.AF_INET
        super().__init__((address, port), Handler)
        self.agent, self.registry = agent, CollectorRegistry()
        self.registry.register(pleg.PrometheusCollector(agent.relister))
        self.registry.register(self)
        ProcessCollector(registry=self.registry)

    def collect(self) -> Iterator[Metric]:
        checks = GaugeMetricFamily("nodekit_check_ok", "1 if a check passes.", labels=["check"])
        for name, problems in self.agent.checks().items():
            checks.add_metric([name], not problems)
        yield checks
        for name, (meaning, value) in self.agent.figures.copy().items():
            yield GaugeMetricFamily(f"nodekit_{name}", meaning, value)


class Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 10

    def do_GET(self) -> None:
        agent, path = self.server.agent, self.path.partition("?")[0]
        checks = {name: {"ok": not p, "problems": p} for name, p in agent.checks().items()}
        if path == "/healthz":
            # Restarting the agent would not mend the node, so only its own check sets the status.
            body = {"checks": checks, "notes": agent.notes.copy()}
            self.send_json(200 if checks["alive"]["ok"] else 503, body)
        elif check := checks.get(path.removeprefix("/healthz/")):
            self.send_json(200 if check["ok"] else 503, check)
        elif path == "/pods":
            self.send_json(200, {"items": agent.pod_statuses()})
        elif path == "/metrics":
            kind = "text/plain; version=0.0.4; charset=utf-8"
            self.send(200, kind, generate_latest(self.server.registry))
        else:
            self.send_json(404, {"paths": ["/healthz", "/healthz/NAME", "/metrics", "/pods"]})

    def send_json(self, code: int, body: object) -> None:
        self.send(code, "application/json", json.dumps(body).encode() + b"\n")

    def send(self, code: int, content_type: str, body: bytes) -> None:
        self.send_response(code)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        """Probes would fill the log."""
