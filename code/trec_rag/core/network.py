"""Checks a service's URL, and whether its host is this machine."""

from ipaddress import ip_address
from urllib.parse import urlsplit


def is_loopback(host: str | None) -> bool:
    try:
        return ip_address(host or "").is_loopback
    except ValueError:
        return host == "localhost"


def service_url(url: str, example: str) -> str:
    """The checked URL, with no trailing slash. Errors never quote it, as it may hold a secret."""
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable:
        raise ValueError(f"give a URL such as {example}")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise ValueError("leave credentials and queries out of the URL; name a key in api_key_env")
    return url.rstrip("/")
