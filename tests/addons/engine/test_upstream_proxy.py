import base64
import shutil
import socket
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
from msgspec.structs import replace

from egress.gateway.wire import Via
from tests.addons.engine.peers import GET, OK
from tests.addons.engine.rig import eventually

LOGIN = b"Basic " + base64.b64encode(b"me:sesame")
CONFIGURATION = """
http_port 127.0.0.1:{port}
auth_param basic program {folder}/check
acl known proxy_auth REQUIRED
acl here dst 127.0.0.1
http_access deny !known
http_access allow here
hosts_file {folder}/hosts
dns_nameservers 127.0.0.1
visible_hostname squid.test
pid_filename none
access_log none
cache_log /dev/null
cache deny all
pinger_enable off
shutdown_lifetime 0 seconds
"""
CHECK = '#!/bin/sh\nwhile read l; do [ "$l" = "me sesame" ] && echo OK || echo ERR; done\n'


@pytest.fixture(scope="module")
def squid():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]

    def listening():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    # Not pytest's folder, which Squid's own user cannot enter.
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "hosts").write_text("127.0.0.1 origin.test\n")
        (folder / "check").write_text(CHECK)
        (folder / "squid.conf").write_text(CONFIGURATION.format(port=port, folder=folder))
        for path in (folder, *folder.iterdir()):
            path.chmod(0o755)
        program = shutil.which("squid") or "/usr/sbin/squid"
        with subprocess.Popen(
            [program, "-N", "-n", f"t{port}", "-f", folder / "squid.conf"]
        ) as run:
            try:
                eventually(listening)
                yield Via("squid.test", port, False, LOGIN)
            finally:
                run.terminate()


@pytest.mark.parametrize("tls", [True, False])
def test_squid_carries_a_request_and_its_password_goes_no_further(rig, make_far, squid, tls):
    far = rig.route_to(make_far(tls=tls), via=squid)
    client = rig.https().send(GET)
    server = far.accept()
    head = server.head()
    assert head.startswith(b"GET / HTTP/1.1\r\n")
    assert LOGIN not in head
    server.send(OK)
    assert client.reply()[1] == b"ok"


@pytest.mark.parametrize("tls", [True, False])
def test_a_wrong_password_is_a_failure_that_says_so(rig, make_far, squid, tls):
    far = rig.route_to(make_far(tls=tls), via=replace(squid, authorization=b"Basic bm86bm8="))
    head, body = rig.https().send(GET).reply()
    assert (head[9:12], b"wants a password" in body, far.connections) == (b"502", True, 0)


def test_the_origins_certificate_is_checked_behind_a_proxy_too(rig, make_far, squid):
    far = rig.route_to(make_far(name="other.test"), via=squid)
    assert b"certificate is not trusted" in rig.https().send(GET).reply()[1]
    assert far.handshakes == 0


def test_a_proxy_over_tls_is_verified_before_it_gets_the_password(rig, make_far):
    proxy, far = make_far(name="proxy.test"), make_far(tls=False)
    rig.route_to(far, via=Via("impostor.test", proxy.port, True, LOGIN))
    assert b"the upstream proxy: its certificate" in rig.https().send(GET).reply()[1]
    assert proxy.handshakes == 0
    rig.route_to(far, via=Via("proxy.test", proxy.port, True, LOGIN))
    rig.gateway.relayed = {b"origin.test": "tcp"}
    client = rig.tunnel()
    server = proxy.accept()
    assert LOGIN in server.head()
    server.send(b"HTTP/1.1 200 OK\r\n\r\nhello")
    assert client.some() == b"hello"
