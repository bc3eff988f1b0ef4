"""An answer counts the same however it is cut up, and no answer makes its reader raise."""

import json

from egress.calls.event_stream import EventStream
from egress.calls.usage.answer import AnswerReader
from egress.calls.usage.charge import Charge
from egress.calls.usage.estimate import Estimate
from egress.calls.usage.reports import documents_in
from egress.calls.usage.socket_calls import SocketCalls
from egress.policy.model import Models
from tests.fuzz.inputs import JSON_WORDS, choose, pieces
from tests.support import model_answers as mock

APIS = ("anthropic", "openai", "gemini")
WORDS = [
    *JSON_WORDS,
    *(b"\n\n", b"\r\n", b"\r", b"data: ", b"[DONE]", b'"error"', b'"stream_id":"a",'),
    *(b'"iterations":[{}],', b'"cache_read_input_tokens":9,', b'"input_tokens_details":{},'),
]


def seeds():
    answers = [
        *((0, each) for each in (mock.message(), mock.message_events())),
        *((1, each) for each in (mock.response_events(), mock.completion_chunks())),
        *((2, each) for each in (mock.content(), mock.content_chunks(), mock.interaction_events())),
    ]
    return [
        bytes([api])
        + (b"".join(map(mock.as_event, it)) if isinstance(it, list) else json.dumps(it).encode())
        for api, it in answers
    ]


def new_call(estimate):
    return Charge(estimate, "llm.test", [Models()])


def counted(estimate, chunks):
    call = new_call(estimate)
    reader = AnswerReader(call.report, "")
    for chunk in chunks:
        reader.feed(chunk)
    reader.finish()
    check_usage(call, call.settled(whole=False))
    return call.report.tokens, call.report.is_final


def check_usage(_, usage):
    assert min(usage.input_tokens, usage.output_tokens, usage.cost or 0) >= 0
    assert usage.tokens < 2**62


def check(data):
    api, body = choose(APIS, data)
    estimate = Estimate(api=api, models=(mock.GPT,), input=9, output=99, stops_when_cut=True)
    assert counted(estimate, [body]) == counted(estimate, pieces(body))

    stream, socket = EventStream(), SocketCalls(new_call, check_usage)
    events = [event for piece in pieces(body) for event in stream.feed(piece)]
    assert b"".join(event.raw for event in events) + stream.rest == body
    socket.sent(new_call(estimate))
    for event in events:
        for document in documents_in(event.data or b"") or ():
            socket.read(document)
    socket.close()
