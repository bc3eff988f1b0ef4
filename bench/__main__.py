"""Runs the benchmarks."""

import argparse
import sys
import time
import traceback
from pathlib import Path

from bench import page
from bench.rows import Row
from bench.topics import BY_NAME_ONLY, HERE, run, topics


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m bench",
        description="Measures Egress, and exits with 1 if a target is missed. "
        "A whole, full run also writes docs/performance.md.",
    )
    parser.add_argument("topic", nargs="*", help=f"only these: {', '.join(topics())}")
    parser.add_argument("--quick", action="store_true", help="less work, and rougher figures")
    parser.add_argument("--write", type=Path, metavar="FOLDER", help="write the page there")
    options = parser.parse_args()
    if unknown := set(options.topic) - set(topics()):
        parser.error(f"no topic is called {', '.join(unknown)}; try {', '.join(topics())}")
    measured: dict[str, list[Row]] = {}
    failed: list[str] = []
    for topic in options.topic or [name for name in topics() if name not in BY_NAME_ONLY]:
        began = time.monotonic()
        print(f"{topic} ...", end=" ", file=sys.stderr, flush=True)
        try:
            measured[topic] = run(topic, options.quick)
        except Exception:
            # The other topics' minutes are not thrown away; the page says what is missing.
            traceback.print_exc()
            failed.append(topic)
            continue
        print(f"{time.monotonic() - began:.0f} s", file=sys.stderr)
        for row in measured[topic]:
            print(row.summary(), flush=True)
    whole = not (options.topic or options.quick)
    if folder := options.write or (HERE.parent / "docs" if whole else None):
        print(f"wrote {page.write(measured, failed, folder, options.quick)}", file=sys.stderr)
    missed = any(row.met is False for rows in measured.values() for row in rows)
    return 1 if failed or missed else 0


if __name__ == "__main__":
    sys.exit(main())
