"""Server-sent events are read alike however the stream is cut up, and no byte is lost."""

import random

import pytest

from egress.calls.event_stream import EventStream, EventTooLarge


def read(chunks, **options):
    stream = EventStream(**options)
    events = [event for chunk in chunks for event in stream.feed(chunk)]
    assert b"".join(event.raw for event in events) + stream.rest == b"".join(chunks)
    return [(event.name, event.data) for event in events if event.data is not None]


@pytest.mark.parametrize(
    ("text", "events"),
    [
        (b"data: a\n\n", [(b"", b"a")]),
        (b"event: e\r\ndata:a\r\ndata:  b\r\n\r\n", [(b"e", b"a\n b")]),
        (b"data: a\r\rdata\r\r", [(b"", b"a"), (b"", b"")]),
        (b": comment\n\nid: 1\n\n\n\ndata: a: b\n\n", [(b"", b"a: b")]),
        (b"\xef\xbb\xbfdata: a\n\n\xef\xbb\xbfdata: b\n\n", [(b"", b"a")]),
        (b"data: a\x0b\x0c\x85b\n\ndata: unended\n", [(b"", b"a\x0b\x0c\x85b")]),
    ],
)
def test_events_are_read_as_the_standard_says(text, events):
    assert read([text]) == events
    assert read([bytes([byte]) for byte in text]) == events


def test_any_cutting_gives_the_same_events():
    words = [b"data: x", b"data", b"event: e", b":", b"\n", b"\r", b"\r\n", b"\n\n"]
    chance = random.Random(1)
    for _ in range(2000):
        text = b"".join(chance.choices(words, k=20))
        cuts = sorted(chance.sample(range(len(text)), 6))
        chunks = [text[a:b] for a, b in zip([0, *cuts], [*cuts, len(text)], strict=True)]
        assert read(chunks) == read([text])


def test_an_event_that_no_blank_line_ends_is_given_at_the_end():
    stream = EventStream()
    assert stream.feed(b"data: a\n") == []
    assert stream.finish().data == b"a"


@pytest.mark.parametrize("end", [b"", b"\n\n"])
def test_an_event_past_the_limit_ends_the_reading(end):
    assert len(read([b"data: a\n\n" * 9], limit=10)) == 9
    with pytest.raises(EventTooLarge):
        read([b"data: long enough" + end], limit=10)
