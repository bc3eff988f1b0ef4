"""One of many workloads. It meets the others at the origin, and tries their ports."""

import json
import os
import socket
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import Request, urlopen

NAME = uuid.uuid4().hex[:8]


def meet(step, **told):
    """Gives what each sandbox has told, once all have come to this step."""
    headers = {"Authorization": f"Bearer {os.environ['API_TOKEN']}"}
    request = Request(f"https://api.test/{step}/{NAME}", json.dumps(told).encode(), headers)
    with urlopen(request) as answer:
        return json.load(answer)


def reaches(place):
    with socket.socket() as connection:
        connection.settimeout(5)
        return connection.connect_ex(tuple(place)) == 0


Path(f"/tmp/mark-{NAME}").touch()
proxy = urlsplit(os.environ["HTTPS_PROXY"])
gateway = (proxy.hostname, proxy.port)
with socket.socket(type=socket.SOCK_DGRAM) as probe:
    probe.connect(gateway)
    address = probe.getsockname()[0]

with socket.create_server((address, 8000)) as server, ThreadPoolExecutor(100) as threads:
    everyone = meet("up", places=[server.getsockname(), gateway])
    places = [place for each in everyone.values() for place in each["places"]]
    reached = [
        place for place, was in zip(places, threads.map(reaches, places), strict=True) if was
    ]
    meet("done", reached=reached, marks=[path.name for path in Path("/tmp").glob("mark-*")])
