"""Work in a thread that does not keep the process from exiting."""

import threading
from collections.abc import Callable


def in_background(job: Callable[..., object], *arguments: object) -> None:
    threading.Thread(target=job, args=arguments, daemon=True).start()
