"""Egress in a stock `mitmdump`, `mitmproxy` or `mitmweb`.

mitmproxy listens, and hands each connection unread to a gateway that runs as its child. The
gateway shows it every request and response as a flow (flows.py). mitmproxy's own proxy core never
runs and can dial nothing, so no option, mode or script leads round the policy.
"""

import asyncio
import logging
import signal
import tempfile
from collections.abc import Collection
from contextlib import ExitStack, suppress
from ipaddress import ip_address
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from mitmproxy import certs, ctx, exceptions, http
from mitmproxy.addonmanager import Loader
from mitmproxy.proxy import commands, events, server, server_hooks
from mitmproxy.proxy.mode_specs import ProxyMode, RegularMode

from egress.credentials.secret import Secret
from egress.errors import STATUS, EgressError
from egress.gateway.side_work import both
from egress.launch.proxy import PASSWORD_VARIABLE, Front, Proxy
from egress.policyfile.load import load_policy
from egress.terminal.feed import Watch, print_summary

from .engine.channel import reset
from .engine.limits import BUFFER, allow_enough_files
from .flows import serve_flows, warn_of_idle_hooks

LOOPBACK = "127.0.0.1"
REFUSED = ":heavy_multiplication_x:"
"""The mark of a refused flow. It shows even where there is no emoji font."""
_RELAY = "To pass a host unread, give its rule `protocol: tls` or `protocol: tcp` in the policy."
_UPSTREAM = "The policy's `upstream` says how origins are reached and trusted."
NO_EFFECT = {
    **dict.fromkeys(("ignore_hosts", "allow_hosts", "tcp_hosts", "udp_hosts"), _RELAY),
    **dict.fromkeys(("upstream_auth", "client_certs", "connect_addr"), _UPSTREAM),
    **dict.fromkeys(("ssl_insecure", "ssl_verify_upstream_trusted_ca"), _UPSTREAM),
    "proxyauth": f"Set a password in {PASSWORD_VARIABLE}.",
    "body_size_limit": "A rule's `max_upload` limits what is sent.",
    "client_replay": "Send the requests with a client.",
    "certs": "The gateway signs with the CA in confdir.",
}
"""Options of the proxy core, each with what to do instead. They are refused, not ignored."""


def attach() -> None:
    """The addon joins mitmproxy beside the script, so it outlasts a reload of that."""
    if ctx.master.addons.get(Egress.name):
        return
    addon = Egress()

    async def hand_over(handler: server.ConnectionHandler) -> None:
        await addon.hand_over(handler)

    server.ConnectionHandler.handle_client = hand_over  # type: ignore[method-assign,assignment]
    server.ConnectionHandler.open_connection = _dial_nothing  # type: ignore[method-assign]
    ctx.master.addons.add(addon)


async def _dial_nothing(self: server.ConnectionHandler, command: commands.OpenConnection) -> None:
    why = "Egress: a replay would go round the gateway. Export it as curl, and run that."
    await self.server_event(events.OpenConnectionCompleted(command, why))


class Egress:
    name = "egress"

    def __init__(self) -> None:
        self._proxy: Proxy | None = None
        self._tried = False
        self._beyond_loopback = False
        self._stack = ExitStack()
        self._proxyserver = ctx.master.addons.get("proxyserver")

    def load(self, loader: Loader) -> None:
        loader.add_option("egress_policy", str, "", "The file of the policy that Egress enforces.")
        loader.add_option("egress_run_dir", str, "", "Where Egress puts the log and `env`.")
        loader.add_option(
            "egress_private_network", bool, False, "Only the workload can reach listen_host."
        )
        # After mitmproxy has its port, and before its console takes the terminal.
        self._proxyserver.servers.changed.connect(self._start)
        if self._proxyserver.is_running:
            logging.error("egress: the addon works only from mitmproxy's start. Nothing passes.")
            self._tried = True

    def configure(self, updated: Collection[str]) -> None:
        if self._proxy:
            fixed = [name for name in updated if name.startswith("egress_") or name == "mode"]
            if problem := f"{fixed[0]} cannot change during a run." if fixed else _unfit_option():
                raise exceptions.OptionsError(f"egress: {problem}")

    async def _start(self) -> None:
        if self._tried or ctx.master.addons.get("errorcheck").logger.has_errored:
            return
        self._tried = True
        try:
            await self._start_gateway()
        except (EgressError, OSError, ValueError) as error:
            self._stack.close()
            logging.error(f"egress: {error}")

    async def _start_gateway(self) -> None:
        options = ctx.options
        if problem := _unfit_option():
            raise EgressError(problem)
        if not options.egress_policy:
            raise EgressError("name the policy: --set egress_policy=egress.yaml")
        (listener,) = self._proxyserver.servers
        if not listener.mode.listen_host(options.listen_host):
            # By default mitmproxy listens on every address, and has begun before a script loads.
            options.update(listen_host=LOOPBACK, listen_port=listener.listen_addrs[0][1])
            await listener.stop()
            await listener.start()
        host, port = listener.listen_addrs[0][:2]
        self._beyond_loopback = not ip_address(host).is_loopback
        socket = Path(self._stack.enter_context(tempfile.TemporaryDirectory()), "addons.sock")
        proxy = Proxy(
            load_policy(Path(options.egress_policy).expanduser()),
            f"{LOOPBACK}:0",
            Path(options.egress_run_dir).expanduser() if options.egress_run_dir else None,
            options.egress_private_network,
            Front(host, port, _authority(), str(socket)),
        )
        self._stack.callback(print_summary, proxy.folder)
        if ctx.master.addons.get("termlog"):  # The console has none, and needs the terminal.
            self._stack.enter_context(Watch(proxy.folder))
        self._proxy = self._stack.enter_context(proxy)
        allow_enough_files()
        self._serving = asyncio.create_task(self._serve(proxy, socket))

    async def _serve(self, proxy: Proxy, socket: Path) -> None:
        async def flows() -> bool:
            await serve_flows(socket)
            return False

        try:
            await both(asyncio.to_thread(proxy.ended.wait), flows())
        except asyncio.CancelledError:  # mitmproxy is ending abruptly, and has not called `done`.
            proxy.ended.set()
            self._stack.close()
            raise
        if proxy.halted:
            logging.error(f"egress: nothing passes any more: {proxy.halted.message}")
            if not ctx.master.addons.get("view"):  # A person may still want to look at the flows.
                ctx.master.shutdown()

    def running(self) -> None:
        if proxy := self._proxy:
            asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, ctx.master.shutdown)
            scripts = ctx.master.addons.get("scriptloader").addons
            warn_of_idle_hooks(scripts, "client_connected", "client_disconnected")
            # As an alert, which the console shows in its status bar.
            logging.log(
                logging.INFO + 1,
                f"egress: for the proxy {proxy.url}, its CA and the dummies, a client's shell "
                f"runs: set -a; . {proxy.folder.env.resolve()}",
            )

    async def done(self) -> None:
        if proxy := self._proxy:
            self._proxy = None
            await asyncio.to_thread(self._stack.close)
            proxy.ended.set()
            if proxy.halted:
                raise SystemExit(STATUS[proxy.halted.outcome])

    async def hand_over(self, handler: server.ConnectionHandler) -> None:
        """In place of the proxy core: a client's bytes go to the gateway, or nowhere."""
        client, near = handler.client, handler.transports[handler.client]
        assert near.writer
        with ExitStack() as stack, suppress(OSError):
            stack.callback(near.writer.close)
            await handler.handle_hook(server_hooks.ClientConnectedHook(client))
            local = ip_address(client.peername[0]).is_loopback
            if self._proxy and not client.error and (local or self._beyond_loopback):
                reader, writer = await asyncio.open_connection(LOOPBACK, self._proxy.port)
                stack.callback(writer.close)
                await both(_copy(near.reader, writer), _copy(reader, near.writer))
        await handler.handle_hook(server_hooks.ClientDisconnectedHook(client))

    def responseheaders(self, flow: http.HTTPFlow) -> None:
        """The gateway removes this header from an origin's response."""
        if flow.response and (reason := flow.response.headers.get("egress-reason")):
            said = flow.response.headers.get("x-error-message")
            flow.marked, flow.comment = REFUSED, said or f"Egress refused this request ({reason})"

    def error(self, flow: http.HTTPFlow) -> None:
        if flow.error and not flow.comment:
            flow.comment = f"{flow.error.msg}. `egress log` has the record."
            flow.marked = ":warning:"

    def websocket_end(self, flow: http.HTTPFlow) -> None:
        if flow.websocket and (said := flow.websocket.close_reason or "").startswith("Egress "):
            flow.marked, flow.comment = REFUSED, said


async def _copy(reader: Any, writer: Any) -> bool:
    """An end is passed on as an end, and a reset as a reset: only that marks a body as cut."""
    try:
        while data := await reader.read(BUFFER):
            writer.write(data)
            await writer.drain()
    except OSError:
        reset(writer.transport)
        raise
    writer.write_eof()
    return False


def _unfit_option() -> str | None:
    modes = [ProxyMode.parse(mode) for mode in ctx.options.mode]
    if not (ctx.options.server and len(modes) == 1 and isinstance(modes[0], RegularMode)):
        return f"the addon needs one listener, in the mode `regular`. {_UPSTREAM}"
    for name, instead in NO_EFFECT.items():
        if getattr(ctx.options, name):
            return f"the option {name} has no effect behind the gateway. {instead}"
    return None


def _authority() -> Secret:
    """mitmproxy's own CA, which its users' clients trust already."""
    options = ctx.options
    passphrase = options.cert_passphrase.encode() if options.cert_passphrase else None
    folder = Path(options.confdir).expanduser()
    store = certs.CertStore.from_store(folder, "mitmproxy", options.key_size, passphrase)
    key = store.default_privatekey.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    return Secret(key + store.default_ca.to_pem())
