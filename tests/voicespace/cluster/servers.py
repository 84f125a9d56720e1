"""Real servers on loopback, each for the length of a block."""

import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path
from socketserver import StreamRequestHandler, ThreadingTCPServer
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


def _read_head(stream):
    """Return the first line of an HTTP message, and its headers by lower-case name."""
    first = stream.readline().decode("latin-1")
    headers = {}
    while line := stream.readline().decode("latin-1").strip():
        name, _, value = line.partition(":")
        headers[name.lower()] = value.strip()
    return first, headers


def _read_body(stream, headers):
    """Return the body of an HTTP message. The headers of a chunked body are changed to give its length."""
    if not headers.pop("transfer-encoding", None):
        body = stream.read(length := int(headers.get("content-length", 0)))
        assert len(body) == length
        return body
    chunks = []
    while length := int(stream.readline(), 16):
        chunks.append(stream.read(length + 2)[:-2])
    stream.readline()
    headers["content-length"] = sum(map(len, chunks))
    return b"".join(chunks)


def _message(first, headers, body=b""):
    lines = (
        f"{name}: {value}\r\n" for name, value in headers.items() if name not in ("connection", "expect")
    )
    return f"{first}{''.join(lines)}\r\n".encode("latin-1") + body


class _Forwarder(StreamRequestHandler):
    """Passes requests on to the store, unless the server's `fault` gives a status, or "cut" to hang up.

    The parsers of `http` are not used, because they would take the cores from the command that is timed.
    """

    disable_nagle_algorithm = True
    store = None

    def handle(self):
        with ExitStack() as self.connection_to_store:
            while self.forward(*_read_head(self.rfile)):
                pass

    def forward(self, line, headers):
        """Answer one request, and return whether the connection stays open."""
        if not line:
            return False
        method, target, _ = line.split()
        url = urlsplit(target)
        query = dict(parse_qsl(url.query))
        method = "LIST" if "list-type" in query else method
        key = query.get("prefix", unquote(url.path).partition("/bucket/")[2])
        if "expect" in headers:
            # A client that waits for leave to send its body pays the delay twice.
            time.sleep(self.server.delay)
            self.wfile.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        body = _read_body(self.rfile, headers)
        self.server.requests.append((method, key))
        if (status := self.server.fault(method, key)) == "cut":
            return False
        time.sleep(self.server.delay)
        if status:
            self.wfile.write(_message(f"HTTP/1.1 {status} Fault\r\n", {"content-length": 0}))
        else:
            self.wfile.write(self.ask_store(method, _message(line, headers, body)))
        return headers.get("connection") != "close"

    def ask_store(self, method, request):
        """Send a request to the store, and return its answer."""
        if not self.store:
            self.store = self.connection_to_store.enter_context(socket.create_connection(self.server.store))
            self.store.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            self.answers = self.connection_to_store.enter_context(self.store.makefile("rb"))
        self.store.sendall(request)
        line, headers = _read_head(self.answers)
        assert line
        body = b"" if method == "HEAD" else _read_body(self.answers, headers)
        if headers.get("connection") == "close":
            self.connection_to_store.close()
            self.store = None
        return _message(line, headers, body)


class _Proxy(ThreadingTCPServer):
    request_queue_size = 128
    daemon_threads = True

    def handle_error(self, request, client_address):
        """A client may hang up at any time."""


@contextmanager
def proxy(endpoint, delay=0, host="127.0.0.1"):
    """Yields a server in front of a store. It lists its `requests` as (method, key), and obeys `fault`.

    Each request waits for `delay` seconds. A client reaches the server through its `environment`.
    """
    with _Proxy((host, 0), _Forwarder) as server:
        server.store = urlsplit(endpoint).hostname, urlsplit(endpoint).port
        server.server_port = server.server_address[1]
        server.requests, server.fault = [], no_fault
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
