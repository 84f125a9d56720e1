"""Real servers on loopback, each for the length of a block."""

import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from socketserver import TCPServer
from urllib.parse import parse_qsl, unquote, urlsplit

from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from tests.support import free_port, started, wait_for

QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
SECRET = "a-secret-that-must-not-leak"


def _dask(part, *arguments, before=(), **options):
    loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    return started(*before, sys.executable, "-m", "dask", part, *loopback, *arguments, **QUIET, **options)


@contextmanager
def scheduler(folder, *arguments, **options):
    """Yields the scheduler's file."""
    with _dask(
        "scheduler", "--port", 0, "--scheduler-file", folder / "scheduler.json", *arguments, **options
    ):
        wait_for((folder / "scheduler.json").exists)
        yield folder / "scheduler.json"


def worker(scheduler_file, *arguments, **options):
    return _dask(
        "worker", "--scheduler-file", scheduler_file, "--nthreads", 1, "--no-nanny", *arguments, **options
    )


def s3_environment(endpoint):
    """The variables with which a client reaches this store, and asks nobody else for keys."""
    return {
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "no_proxy": urlsplit(endpoint).hostname,
    }


def _put(url):
    """Send a signed PUT, and return whether the store accepted it."""
    request = AWSRequest("PUT", url, data=b"")
    S3SigV4Auth(Credentials("testing", SECRET), "s3", "us-east-1").add_auth(request)
    parts = urlsplit(url)
    with suppress(OSError), closing(HTTPConnection(parts.netloc)) as store:
        store.request("PUT", parts.path, b"", dict(request.headers))
        if store.getresponse().status == 200:
            return True
    time.sleep(0.1)
    return False


@contextmanager
def s3():
    """moto's S3 server, with a bucket called `bucket`. Yields its address."""
    port = free_port()
    with started(sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port, **QUIET):
        wait_for(lambda: _put(f"http://127.0.0.1:{port}/bucket"))
        yield f"http://127.0.0.1:{port}"


@contextmanager
def seaweedfs(folder):
    """SeaweedFS, a real S3 server, with a bucket called `bucket`. Yields its address."""
    folder.mkdir()
    names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in names]
        ports = {name: each.getsockname()[1] for name, each in zip(names, sockets, strict=True)}
    settings = ports | {
        **dict.fromkeys(("ip", "ip.bind", "s3.ip.bind"), "127.0.0.1"),
        **{f"{part}.localSocket": folder / f"{part}.sock" for part in ("filer", "s3")},
        "dir": folder,
        "master.telemetry": "false",
        "master.peers": "none",
        "master.volumeSizeLimitMB": 256,
        "volume.max": 32,
        "s3.port.iceberg": 0,
    }
    flags = [f"-{name}={value}" for name, value in settings.items()]
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"
    environment = os.environ | s3_environment(endpoint)
    with started("weed", "server", "-s3", *flags, cwd=folder, env=environment, **QUIET):
        wait_for(lambda: _put(f"{endpoint}/bucket"))
        yield endpoint


def no_fault(method, key):
    return None


class _Forwarder(BaseHTTPRequestHandler):
    """Passes a request on to the store, unless the server's `fault` gives a status, or "cut" to hang up."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def forward(self):
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        method = "LIST" if "list-type" in query else self.command
        key = query.get("prefix", unquote(url.path).partition("/bucket/")[2])
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((method, key))
        if (status := self.server.fault(method, key)) == "cut":
            self.close_connection = True
            return
        time.sleep(self.server.delay)
        headers, data = {"Content-Length": "0"}, b""
        if not status:
            sent = {name: value for name, value in self.headers.items() if name != "Expect"}
            self.store.request(self.command, self.path, body, sent)
            answer = self.store.getresponse()
            status, headers, data = answer.status, dict(answer.getheaders()), answer.read()
            if headers.pop("Transfer-Encoding", None):
                headers["Content-Length"] = str(len(data))
        self.send_response_only(status)
        for name, value in headers.items():
            if name.lower() != "connection":
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def handle(self):
        with closing(HTTPConnection(self.server.store)) as self.store:
            super().handle()

    def handle_expect_100(self):
        """A client that waits for leave to send its body pays the delay twice."""
        time.sleep(self.server.delay)
        return super().handle_expect_100()

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward


class _Proxy(ThreadingHTTPServer):
    request_queue_size = 128

    def server_bind(self):
        """Bind without looking up the host's name."""
        TCPServer.server_bind(self)
        self.server_port = self.server_address[1]

    def handle_error(self, request, client_address):
        """A client may hang up at any time."""


@contextmanager
def proxy(endpoint, delay=0, host="127.0.0.1"):
    """Yields a server in front of a store. It lists its `requests` as (method, key), and obeys `fault`.

    Each request waits for `delay` seconds. A client reaches the server through its `environment`.
    """
    with _Proxy((host, 0), _Forwarder) as server:
        server.store, server.requests, server.fault = urlsplit(endpoint).netloc, [], no_fault
        server.delay = delay
        server.environment = s3_environment(f"http://{host}:{server.server_port}")
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextmanager
def slurm(folder):
    """One node, in a network of its own. Yields the words to put before a command to run it there."""
    for name in ("state", "spool"):
        (folder / name).mkdir()
    settings = (Path(__file__).parent / "slurm.conf").read_text().replace("FOLDER", str(folder))
    (folder / "slurm.conf").write_text(settings)
    (folder / "key").write_bytes(os.urandom(64))
    (folder / "key").chmod(0o600)
    network = "hostname localhost && ip link set lo up && ip address add 127.0.0.2/8 dev lo"
    munge = [f"--{option}={folder / option}" for option in ("socket", "pid-file", "seed-file")]
    with ExitStack() as stack:
        script = f"{network} && echo ready && exec sleep infinity"
        holder = stack.enter_context(
            started("unshare", "-n", "-u", "sh", "-c", script, stdout=subprocess.PIPE)
        )
        assert holder.stdout.readline() == "ready\n"
        inside = ["nsenter", "-t", str(holder.pid), "-n", "-u", "env", f"SLURM_CONF={folder}/slurm.conf"]
        stack.enter_context(
            started(*inside, "munged", "-F", "-f", f"--key-file={folder}/key", *munge, **QUIET)
        )
        wait_for((folder / "socket").exists)
        for daemon in ("slurmctld", "slurmd"):
            stack.enter_context(started(*inside, daemon, "-D", **QUIET))

        def ask(*command):
            return subprocess.run([*inside, *command], capture_output=True, text=True).stdout

        wait_for(lambda: "idle" in ask("sinfo"))
        try:
            yield inside
        finally:
            ask("scancel", "--user=root")
            wait_for(lambda: not ask("squeue", "--noheader"))
