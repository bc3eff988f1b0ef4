"""The script that `mitmdump`, `mitmproxy` and `mitmweb` load. `egress addon` prints its path.

It may find itself in another Python than Egress's, so it imports nothing of Egress until it loads.
"""

import logging
import shutil
from pathlib import Path

from mitmproxy import ctx


def load(loader: object) -> None:
    try:
        from egress.addons.stock import attach  # type: ignore[import-not-found]
    except ImportError as error:
        egress = Path(shutil.which("egress") or "<Egress's environment>/bin/egress").resolve()
        # An error at the start ends mitmproxy, so it is never left running as an open proxy.
        logging.error(
            f"egress: this mitmproxy runs in a Python that lacks Egress ({error}). Use the one "
            f"that is installed with Egress: {egress.with_name('mitmdump')}, or the mitmproxy or "
            "mitmweb beside it."
        )
        ctx.options.update(server=False)
    else:
        attach()
