"""The rig by hand. All but `install` use the rig whose folder is in EGRESS_TEST_RIG.

install                     install its programs, which is otherwise done on first use
env PLATFORM [ENFORCEMENT]  print the variables for a platform, and keep its relays and an origin up
sh MACHINE [COMMAND...]     run a command in one of its machines
stop                        end and remove it
"""

import os
import shlex
import sys
import tempfile
import time
from pathlib import Path

from tests.rigs import installation
from tests.rigs.platforms import PLATFORMS, open_platform
from tests.rigs.rig import KEPT_RIG, MACHINES, Rig
from tests.support.certificates import Authority
from tests.support.cli import write_policy
from tests.support.origin import Origin

TOKEN = "real-token-for-trying-by-hand-0123456789"
POLICY = {"allow": ["api.test"], "credentials": {"API_TOKEN": {"hosts": ["api.test"]}}}


def offer(rig, name, enforcement=None):
    """Prints the variables, then serves in the background until the rig is stopped."""
    reading, writing = os.pipe()
    if os.fork():
        os.close(writing)
        with os.fdopen(reading) as printed:
            lines = printed.read()
        print(lines, end="")
        sys.exit(not lines)
    os.setsid()
    with rig.turn("by-hand"):
        folder = Path(tempfile.mkdtemp(prefix=f"by-hand-{name}-", dir=rig.folder))
    authority = Authority(folder)
    with open_platform(rig, name) as platform, Origin(authority) as origin:
        platform.portal.serve(origin)
        env = platform.env
        if enforcement:
            namespace = platform.new_namespace(enforcement)
            env = platform.enter_context(platform.connection(namespace)).env
        env = env | {
            "EGRESS_NO_PULL": "1",
            "API_TOKEN": TOKEN,
            "RIG_POLICY": write_policy(folder, POLICY, authority, platform.portal.address),
            "RIG_ORIGIN": platform.portal.address,
            "RIG_ORIGIN_LOG": folder / "origin.log",
            "RIG_FLAGS": " ".join(platform.flags),
            "RIG_IMAGE": platform.image,
            "RIG_SHARED": rig.shared,
        }
        if name == "kubernetes":
            env |= {"RIG_REGISTRY": platform.registry, "RIG_GATEWAY_IMAGE": platform.gateway_image}
            env["RIG_KUBECTL"] = installation.kubectl_program()
        with Path(os.devnull).open("r+") as nothing:
            for stream in (0, 1, 2):
                os.dup2(nothing.fileno(), stream)
        with os.fdopen(writing, "w") as printing:
            for variable, value in env.items():
                print(f"export {variable}={shlex.quote(str(value))}", file=printing)
        os.chdir("/")
        _keep_log(origin, folder / "origin.log")


def _keep_log(origin, path):
    shown = None
    while path.parent.exists():
        if (seen := (len(origin.connections), len(origin.requests))) != shown:
            lines = [f"{each.method} {each.target} {each.headers}\n" for each in origin.requests]
            path.write_text("".join([f"{seen[0]} connections\n", *lines]))
            shown = seen
        time.sleep(0.5)


def main(arguments):
    if arguments == ["install"]:
        installation.debian_root()
        installation.kubernetes_programs()
        installation.kubectl_program()
        return
    if not (folder := os.environ.get(KEPT_RIG)):
        sys.exit(f"Set {KEPT_RIG} to a new folder with a short path, such as /var/tmp/egress-rig.")
    rig = Rig(Path(folder).absolute())
    match arguments:
        case ["env", name] if name in PLATFORMS:
            offer(rig, name)
        case ["env", "kubernetes", "enforce" | "node-open" | "late" | "nothing" as enforcement]:
            offer(rig, "kubernetes", enforcement)
        case ["sh", name, *command] if name in MACHINES:
            words = rig.machine(name).command(*command or ["bash"])
            os.execvp(words[0], words)
        case ["stop"]:
            rig.stop()
        case _:
            sys.exit(f"{__doc__}\nPlatforms: {' '.join(PLATFORMS)}\nMachines: {' '.join(MACHINES)}")


main(sys.argv[1:])
