"""`egress clean`"""

import json

import click

from egress.cli import flags
from egress.review.text import plural


@click.command()
@click.option(
    "--backend",
    type=click.Choice(["docker", "kubernetes"]),
    help="Only this one's dead runs.  [default: both, but no engine if EGRESS_BACKEND says so]",
)
@click.option("--older-than", metavar="TIME", help="Also delete run folders this old, such as 30d.")
@click.option("--images", is_flag=True, help="Also remove old images of ours, and unused set-ups.")
@click.option("--json", "as_json", is_flag=True, help="Print what was removed as JSON.")
def command(backend: str | None, older_than: str | None, images: bool, as_json: bool) -> None:
    """Remove the containers, networks and pods that dead runs left.

    Their workspaces' changes are collected. Live runs and the files of named sandboxes are never
    touched. Logs are kept unless --older-than is given, and a folder that was named with --run-dir
    is only taken off the list.

    \b
    Examples:
      egress clean
      egress clean --older-than 30d --images
    """
    from egress.backends.kubernetes import cleanup as on_clusters
    from egress.sandbox.run_folders import remove_old_runs
    from egress.sandbox.settings import backend_variable

    age = None if older_than is None else flags.seconds("--older-than", older_than)
    removed: dict[str, list[str]] = {"dead_runs": [], "run_folders": [], "images": []}
    # Each is tried even if the other fails, as many machines have only one of the two.
    try:
        if backend != "docker":
            removed["dead_runs"] += on_clusters.remove_dead_runs()
    finally:
        if images or (backend or backend_variable()) != "kubernetes":
            dead_runs, removed["images"] = _clean_engine(images)
            removed["dead_runs"] += dead_runs
    if age is not None:
        removed["run_folders"] = remove_old_runs(age)
    names = {"dead_runs": "dead run", "run_folders": "old run folder", "images": "old image"}
    counts = [plural(len(found), names[kind]) for kind, found in removed.items() if found]
    words = f"Cleaned up {', '.join(counts)}." if counts else "Nothing to clean."
    click.echo(json.dumps(removed) if as_json else words)


def _clean_engine(images: bool) -> tuple[list[str], list[str]]:
    """Gives the dead runs and the images that it has removed."""
    from egress.backends.docker.cleanup import remove_dead_runs
    from egress.backends.docker.engine import DockerEngine
    from egress.backends.docker.images.catalog import Images
    from egress.backends.docker.images.unused import remove_memos, remove_setup_images
    from egress.sandbox.run_lock import locked, run_locks_directory

    engine = DockerEngine()
    # It waits for another `egress clean`, so that nothing is left when this one returns.
    with locked(run_locks_directory().parent):
        dead_runs = remove_dead_runs(engine)
    old = [*remove_setup_images(engine), *Images(engine).remove_others()] if images else []
    remove_memos(engine)
    return dead_runs, old
