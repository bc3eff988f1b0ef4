"""A stand-in for the model APIs. Every call uses INPUT and OUTPUT tokens, unless told otherwise.

A request's `x-mock` header holds words that change the answer: an encoding, `hold` (wait for a
release before the last figures), `reset` (drop the connection there), `fail` or `silent`.
"""

import json

from tests.support.routes import COMPRESSORS, Reply, Reset, json_reply

INPUT, OUTPUT = 1000, 200
CLAUDE, GPT, GEMINI = "claude-sonnet-4-5", "gpt-4.1", "gemini-2.5-flash"
TEXT = "Hello there."
OWN_PRICES = {"corp-large": {"input": 1000, "output": 5000}}
"""So that a call costs two dollars."""


def message(model=CLAUDE, **usage):
    return {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": [{"type": "text", "text": TEXT}],
        "stop_reason": "end_turn",
        "usage": {"input_tokens": INPUT, "output_tokens": OUTPUT} | usage,
    }


def message_events(model=CLAUDE):
    start = message(model, output_tokens=1) | {"content": [], "stop_reason": None}
    block = {"type": "text", "text": ""}
    return [
        {"type": "message_start", "message": start},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": TEXT}},
        {
            "type": "message_delta",
            "delta": {"stop_reason": "end_turn"},
            "usage": {"output_tokens": OUTPUT, "input_tokens": None},
        },
        {"type": "message_stop"},
    ]


def response(model=GPT, **usage):
    text = {"type": "output_text", "text": TEXT, "annotations": []}
    return {
        "id": "resp_1",
        "object": "response",
        "model": model,
        "status": "completed",
        "output": [{"type": "message", "role": "assistant", "content": [text]}],
        "usage": {"input_tokens": INPUT, "output_tokens": OUTPUT} | usage,
    }


def queued(model=GPT, status="queued"):
    return response(model) | {"status": status, "output": [], "usage": None}


def response_events(model=GPT):
    return [
        {"type": "response.created", "response": queued(model, "in_progress")},
        {"type": "response.output_text.delta", "delta": TEXT},
        {"type": "response.completed", "response": response(model)},
    ]


def completion(model=GPT, **usage):
    choice = {"index": 0, "message": {"content": TEXT}, "finish_reason": "stop"}
    usage = {"prompt_tokens": INPUT, "completion_tokens": OUTPUT} | usage
    return {"model": model, "choices": [choice], "usage": usage}


def completion_chunks(model=GPT, with_usage=True):
    deltas = [{"delta": {"content": TEXT}}, {"delta": {}, "finish_reason": "stop"}]
    chunks = [{"model": model, "choices": [{"index": 0, **each}], "usage": None} for each in deltas]
    return chunks + [completion(model) | {"choices": []}] * with_usage


def content(model=GEMINI, finished=True, **usage):
    candidate = {"content": {"role": "model", "parts": [{"text": TEXT}]}}
    counts = {"promptTokenCount": INPUT, "candidatesTokenCount": 50, "thoughtsTokenCount": 150}
    return {
        "candidates": [candidate | ({"finishReason": "STOP"} if finished else {})],
        "usageMetadata": counts | usage,
        "modelVersion": model,
    }


def content_chunks(model=GEMINI):
    return [content(model, finished=False, candidatesTokenCount=3), content(model)]


def interaction(model=GEMINI, **usage):
    counts = {"total_input_tokens": INPUT, "total_output_tokens": 50, "total_thought_tokens": 150}
    return {"id": "int_1", "model": model, "status": "completed", "usage": counts | usage}


def interaction_events(model=GEMINI):
    return [
        {"event_type": "step.delta", "index": 0, "delta": {"type": "text", "text": TEXT}},
        {"event_type": "interaction.completed", "interaction": interaction(model)},
    ]


def as_event(document):
    name = f"event: {document['type']}\n" if "type" in document else ""
    return f"{name}data: {json.dumps(document)}\n\n".encode()


def serve_models(origin):
    origin.routes |= dict.fromkeys(("/v1/*", "/v1beta/*"), _answer)
    origin.on_message = _on_message
    return origin


def _on_message(request, text):
    asked = json.loads(text)
    if asked["type"] != "response.create" or asked.get("input") == "fail":
        return [json.dumps({"type": "error", "error": {"message": "no"}})]
    events = response_events(asked["model"])
    return map(json.dumps, events[:-1] if asked.get("input") == "hold" else events)


def _answer(request):
    words = (request.header("x-mock") or "").split()
    if "fail" in words:
        return Reply("Overloaded", 529)
    if "silent" in words:
        raise Reset
    found = _documents(request.path, json.loads(request.body))
    if isinstance(found, dict):
        if "hold" in words:
            request.origin.wait_for_release()
        reply = json_reply(found)
    elif ":stream" in request.path and request.query.get("alt") != "sse":
        reply = json_reply(found)
    else:
        reply = Reply(_events(request, found, words), 200, {"content-type": "text/event-stream"})
    for encoding in set(words) & set(COMPRESSORS):
        body = reply.body.encode() if isinstance(reply.body, str) else b"".join(reply.body)
        reply.body, reply.headers["content-encoding"] = COMPRESSORS[encoding](body), encoding
    return reply


def _documents(path, asked):
    model, streams = asked.get("model"), asked.get("stream")
    if path.endswith(("count_tokens", "input_tokens", ":countTokens")):
        return {"input_tokens": INPUT, "totalTokens": INPUT}
    if path.endswith("/batches"):
        return {"id": "batch_1", "type": "message_batch"}
    if path.endswith("/messages"):
        return message_events(model) if streams else message(model)
    if path.endswith("/responses"):
        if asked.get("background"):
            return queued(model)
        return response_events(model) if streams else response(model)
    if path.endswith("/completions"):
        with_usage = "stream_options" in asked
        return completion_chunks(model, with_usage) if streams else completion(model)
    if path.endswith("/interactions"):
        return interaction_events(model) if streams else interaction(model)
    return content_chunks() if ":stream" in path else content()


def _events(request, documents, words):
    last = len(documents) - 1 - (documents[-1].get("type") == "message_stop")
    for index, document in enumerate(documents):
        if index == last and {"hold", "reset"} & set(words):
            request.origin.wait_for_release()
            if "reset" in words:
                raise Reset
        yield as_event(document)
    if request.path.endswith("/completions"):
        yield b"data: [DONE]\n\n"
