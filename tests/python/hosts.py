"""Reads a JSON list of URLs from stdin, and prints the host of each as Python reads it."""

import json
import sys
from urllib.parse import urlsplit


def host(url):
    try:
        name = urlsplit(url).hostname
        return name and (f"[{name}]" if ":" in name else name.encode("idna").decode())
    except ValueError:
        return None


print(json.dumps([host(url) for url in json.load(sys.stdin.buffer)]))
