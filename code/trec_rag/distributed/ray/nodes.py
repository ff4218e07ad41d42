"""Starting Ray nodes with token authentication, no usage reports and no cloud metadata probes."""

import os
import secrets
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from ray._private.node import Node
from ray._private.parameter import RayParams

from trec_rag.core.errors import InputError, Unavailable

_CONNECT_SECONDS = 5


@contextmanager
def starting_privately() -> Iterator[None]:
    """Nodes started in this context listen on loopback, unless they are given another address."""
    os.environ.setdefault("RAY_AUTH_MODE", "token")
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    quiet = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    with (
        patch.dict(os.environ, quiet),
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        # Even with statistics and the dashboard off, this process probes clouds' metadata servers.
        patch("ray._private.node.Node.start_api_server"),
    ):
        yield


def run_head(host: str, port: int, command: Sequence[str]) -> int:
    """Run a cluster's head node for as long as a command runs. Return the command's exit code."""
    _require_token()
    try:
        with socket.create_server((host, port)) as free:
            host = free.getsockname()[0]
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}:{port} ({error.strerror}). Give an address of this "
            "machine, with a free port."
        ) from None
    with _node(head=True, node_ip_address=host, gcs_server_port=port) as node:
        return subprocess.call(command, env=os.environ | {"RAY_ADDRESS": node.gcs_address})


def join_head(host: str, port: int) -> None:
    """Wait for the head node, then serve as a node of its cluster until the cluster stops."""
    _require_token()
    while not (own_address := _address_towards(host, port)):
        time.sleep(1)
    with _node(head=False, node_ip_address=own_address, gcs_address=f"{host}:{port}") as node:
        while not node.dead_processes():
            time.sleep(1)
        if _address_towards(host, port):
            raise Unavailable(f"This node failed. See {node.get_logs_dir_path()}, and join again.")


def _require_token() -> None:
    if not os.environ.get("RAY_AUTH_TOKEN", "").strip():
        raise InputError(
            "A Ray node runs code for whoever connects. Set RAY_AUTH_TOKEN to one long random "
            "secret on every node."
        )
    os.environ["RAY_AUTH_MODE"] = "token"


def _address_towards(host: str, port: int) -> str | None:
    """This machine's address as the head sees it, or None if the head does not answer."""
    try:
        with socket.create_connection((host, port), _CONNECT_SECONDS) as connection:
            return str(connection.getsockname()[0])
    except OSError:
        return None


@contextmanager
def _node(head: bool, **addresses: str | int) -> Iterator[Any]:
    with starting_privately():
        try:
            node = Node(RayParams(include_dashboard=False, **addresses), head=head)
        except Exception as error:
            # Ray raises plain exceptions here, also for a time-out on a busy machine.
            raise Unavailable(
                f"Ray did not start ({' '.join(str(error).split())[:300]}). Check that every "
                "node has the same RAY_AUTH_TOKEN, Python and trec-rag, and try again."
            ) from error
        try:
            yield node
        finally:
            node.kill_all_processes(check_alive=False, allow_graceful=True)
