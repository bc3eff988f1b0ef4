"""Publishing our two images, for a cluster to pull."""

from contextlib import closing, suppress

from docker import auth
from docker.credentials.errors import StoreError
from docker.errors import APIError, DockerException

from egress.backends.docker.engine import DockerEngine, explained
from egress.backends.docker.weaker import check_private
from egress.backends.image_names import ImageNames, pushed_names, registry_file
from egress.errors import EgressError
from egress.notices import say


def push(built: tuple[str, str], registry: str) -> ImageNames:
    """The registry is remembered once it has both."""
    names = pushed_names(registry)
    with closing(DockerEngine()) as engine:
        for image, name in zip(built, names, strict=True):
            say(f"pushing {name}")
            _push(engine, image, name)
        say(f"they run on {engine.about.architecture} nodes")
    registry_file().parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    registry_file().write_text(registry + "\n")
    return names


def _push(engine: DockerEngine, image: str, name: str) -> None:
    repository, _, tag = name.rpartition(":")
    host = auth.resolve_repository_name(repository)[0]
    if login := _login(host):
        check_private(engine, f"your login for {host}")
    with explained(f"push {name}"):
        engine.api.tag(image, repository, tag)
        try:
            events = engine.api.push(repository, tag, stream=True, decode=True, auth_config=login)
            problems = [event["error"] for event in events if "error" in event]
        except APIError as error:
            problems = [error.explanation]
        finally:
            with suppress(APIError):  # The second name would keep the image from `egress clean`.
                engine.api.remove_image(name)
    if problems:
        raise EgressError(
            f"could not push {name}: {problems[0]}. Check that the engine's machine reaches the "
            f"registry, and that you have run `docker login {host}`."
        )


def _login(host: str) -> dict[str, str]:
    try:
        return dict(auth.load_config().resolve_authconfig(host) or {})
    except (DockerException, StoreError):
        say("Docker's credential helper failed, so this push has no login")
        return {}
