"""The program that runs a policy's `addons`, in a container that has no network.

Its input is one line with the scripts, and it ends when that input closes. All that it prints is
for the user, but for LOADED. If a script cannot load, the last line on standard error says why.
"""

import linecache
import logging
import os
import sys
import threading
from importlib.util import decode_source, find_spec
from pathlib import Path
from types import ModuleType
from typing import NoReturn

import uvloop
from mitmproxy import hooks
from mitmproxy.addons.proxyserver import Proxyserver
from mitmproxy.master import Master

from egress.gateway.messages import ADDONS_LOADED, Script, decode
from egress.gateway.side_work import both

from .engine.limits import allow_enough_files
from .flows import SCRIPT_PACKAGE, line_in_script, serve_flows, warn_of_idle_hooks


async def main(socket: Path) -> None:
    master = Master(None)
    # It never listens here. Scripts use its options, and `inject.websocket`.
    master.addons.add(Proxyserver())
    logging.basicConfig(stream=sys.stdout, level=logging.INFO, format="%(message)s", force=True)
    if not (line := sys.stdin.buffer.readline()):
        return
    modules = [await _load(master, script) for script in decode(line, list[Script])]
    warn_of_idle_hooks(modules)
    threading.Thread(target=_end_with_input, daemon=True).start()
    print(f"\n{ADDONS_LOADED}")
    await both(serve_flows(socket), master.should_exit.wait())
    await master.addons.trigger_event(hooks.DoneHook())
    os._exit(0)  # The host is waiting, and a script may have left a thread behind.


async def _load(master: Master, script: Script) -> ModuleType:
    """From the bytes that were hashed, and never from the file."""
    path, name = script.path, Path(script.path).stem
    module = ModuleType(f"{SCRIPT_PACKAGE}.{name}")
    module.__dict__.update(__file__=path, name=path)
    sys.modules[module.__name__] = module
    try:
        code = compile(script.source, path, "exec", dont_inherit=True)
        linecache.cache[path] = (0, None, decode_source(script.source).splitlines(True), path)
        exec(code, module.__dict__)
        master.addons.add(module)
        await master.addons.invoke_addon(module, hooks.ConfigureHook(master.options.keys()))
        await master.addons.invoke_addon(module, hooks.RunningHook())
    except BaseException as error:
        place = line_in_script(error) or f"{path}:{getattr(error, 'lineno', 1)}"
        why = " ".join(f"{type(error).__name__}: {error}".split())
        if isinstance(error, ImportError):
            why += ". It can import only the standard library, mitmproxy and the addons before it"
        print(f"\n{place}: the addon cannot load: {why}", file=sys.__stderr__, flush=True)
        os._exit(1)
    if name.isidentifier() and name not in sys.modules and not find_spec(name):
        sys.modules[name] = module
    return module


def _end_with_input() -> NoReturn:
    """In a thread, since a script may never give the loop back."""
    while os.read(0, 1):
        pass
    os._exit(0)


if __name__ == "__main__":
    allow_enough_files()
    sys.stdout = sys.stderr = os.fdopen(1, "w", buffering=1, errors="backslashreplace")
    uvloop.run(main(Path(sys.argv[1])))
