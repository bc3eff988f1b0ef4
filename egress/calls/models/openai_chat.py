"""OpenAI's Chat Completions, and the media parts that compatible servers add to it."""

from egress.calls.models.asked import Asked
from egress.calls.models.shapes import Shape

_HOLDS_A_URL = Shape(url=Asked.fetches)


def media_url(asked: Asked, value: object) -> None:
    """Servers take both a URL and an object with one."""
    if isinstance(value, dict):
        _HOLDS_A_URL.read(asked, value)
    else:
        asked.fetches(value)


def inline_data(asked: Asked, value: object) -> None:
    """Base64, which has no colon. Some compatible servers take a URL in its place."""
    if not isinstance(value, str) or ":" in value:
        asked.fetches(value)


_PART = Shape(
    image_url=media_url,
    audio_url=media_url,
    video_url=media_url,
    file=Shape(file_data=inline_data, file_url=media_url),
    input_audio=Shape(data=inline_data),
)

REQUEST = Shape(
    messages=Shape(content=_PART),
    web_search_options=lambda asked, _: asked.tool("web_search"),
)
"""Its `model` and `tools` are read as those of the Responses API are."""
