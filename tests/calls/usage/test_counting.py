"""What a request can use at most, what an answer says that it used, and what that costs."""

import asyncio
import gzip
import json
import random
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from egress.calls.checks import decide_on_body
from egress.calls.event_stream import MAX_EVENT_BYTES
from egress.calls.usage import charge, reports
from egress.calls.usage.answer import AnswerReader
from egress.calls.usage.caps import Cap
from egress.calls.usage.charge import HOSTED_INPUT, TOKENS_A_SECOND, TOKENS_AFTER_A_CUT, Charge
from egress.calls.usage.check import usage_checks
from egress.calls.usage.estimate import DEFAULT_OUTPUT, MOST_CHOICES, MOST_OUTPUT, Estimate
from egress.calls.usage.prices import price_of
from egress.calls.usage.socket_calls import SocketCalls
from egress.calls.usage.tokens import Tokens
from egress.errors import EgressError
from egress.gateway import ledger as ledger_module
from egress.gateway.ledger import Ledger
from egress.judge import Judge
from egress.policy.body import Sent
from egress.policy.decision import Refused
from egress.policy.model import ModelPrice, Models
from egress.policy.request import Request
from egress.policyfile.dump import dump_policy
from egress.policyfile.load import load_policy, policy_from
from egress.records import Usage
from tests.support import model_answers as mock
from tests.support.model_answers import CLAUDE, GEMINI, GPT, INPUT, OUTPUT, TEXT, as_event

MODELS = {"anthropic": CLAUDE, "openai": GPT, "gemini": GEMINI}
GENERATE = f"/v1beta/models/{GEMINI}:generateContent"
CAPPED = {"max_tokens": 10**9}


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    class Clock:
        now = 0

        def monotonic(self):
            return self.now

    made = Clock()
    for module in (charge, reports):
        monkeypatch.setattr(module, "time", made)
    return made


def decided(api, path, body, models=None, protocol="https", headers=()):
    """The refusal, and the estimate."""
    policy = policy_from({"allow": [{"host": "llm.test", "api": api}], "models": models}, Path())
    data = body if isinstance(body, bytes) else json.dumps({"model": MODELS[api]} | body).encode()
    method = "GET" if protocol == "wss" else "POST"
    where = {"protocol": protocol, "host": "llm.test", "port": 443, "path": path}
    request = Request(**where, method=method, has_body=bool(data), headers=headers)
    checks = Judge(policy).route(request).checks
    return decide_on_body(checks, Sent(request, data)).refusal, usage_checks(checks)[0].estimate


def call_of(api="openai", policies=None, **estimate):
    given = {"models": (MODELS[api],), "input": 50, "output": 10_000, "stops_when_cut": True}
    return Charge(Estimate(api=api, **given | estimate), "llm.test", policies or [Models()])


def counted(api, answer, whole=True, **estimate):
    call = call_of(api, **estimate)
    reader = AnswerReader(call.report, "")
    if isinstance(answer, list):
        answer = b"".join(map(as_event, answer))
    reader.feed(answer if isinstance(answer, bytes) else json.dumps(answer).encode())
    reader.finish()
    return call.at_most(whole=whole)


def figures(usage):
    return usage.input_tokens, usage.output_tokens, usage.estimated


@pytest.mark.parametrize(
    ("api", "path", "body", "output"),
    [
        ("anthropic", "/v1/messages", {"max_tokens": 7}, 7),
        ("anthropic", "/v1/messages", {"max_tokens": 10**30}, MOST_OUTPUT),
        ("anthropic", "/v1/messages", {"max_tokens": "7"}, MOST_OUTPUT),
        ("openai", "/v1/responses", {"max_output_tokens": 7}, 7),
        ("openai", "/v1/responses", {"max_tokens": 7}, DEFAULT_OUTPUT),
        ("openai", "/v1/chat/completions", {"max_tokens": 7, "max_completion_tokens": 9}, 9),
        ("openai", "/v1/chat/completions", {"max_tokens": 7, "n": 3}, 21),
        ("openai", "/v1/chat/completions", {"max_tokens": 1, "n": "3"}, MOST_CHOICES),
        ("openai", "/v1/embeddings", {}, 0),
        ("openai", "/chat", {"messages": [], "max_tokens": 7}, 7),
        ("openai", "/", {"input": "", "max_output_tokens": 7}, 7),
        ("openai", "/chat", {"messages": [], "input": "", "max_tokens": 7}, DEFAULT_OUTPUT),
        ("gemini", "/v1beta/openai/chat/completions", {"max_tokens": 7}, 7),
        (
            "gemini",
            GENERATE,
            {"generationConfig": {"maxOutputTokens": 7, "candidate_count": 2}},
            14,
        ),
        ("gemini", "/v1beta/interactions", {"generation_config": {"max_output_tokens": 7}}, 7),
    ],
)
def test_a_calls_own_limit_is_believed_only_where_the_api_heeds_it(api, path, body, output):
    assert decided(api, path, body)[1].output == output


@pytest.mark.parametrize(
    ("body", "unseen", "hosted"),
    [
        ({"input": 'text with "type": "input_image" in it'}, 0, 0),
        ({"tools": [{"type": "function", "name": "f", "parameters": {"prompt": {}}}]}, 0, 0),
        ({"input": [{"role": "user", "content": [{"type": "input_file", "file_id": "f"}]}]}, 1, 0),
        (b'{"model": "gpt-4.1", "input": [{"typ\\u0065": "item_reference", "id": "i"}]}', 1, 0),
        ({"conversation": "conv_1"}, 1, 0),
        ({"tools": [{"type": "file_search", "vector_store_ids": ["v"]}]}, 0, 1),
    ],
)
def test_input_that_the_request_does_not_show_is_noticed(body, unseen, hosted):
    estimate = decided("openai", "/v1/responses", body)[1]
    assert (estimate.unseen_inputs, estimate.hosted_tools) == (unseen, hosted)


def test_a_packed_request_counts_for_its_text():
    body = gzip.compress(json.dumps({"model": GPT, "input": "x" * 9000}).encode())
    packed = ((b"content-encoding", b"gzip"),)
    assert decided("openai", "/v1/responses", body, headers=packed)[1].input > 9000


def test_counting_tokens_is_free_only_under_its_plain_path():
    path = "/v1/messages/count_tokens"
    assert decided("anthropic", path, {}) == (None, None)
    assert decided("anthropic", path, {}, headers=((b"x-original-url", b"/v1/messages"),))[1]
    assert decided("anthropic", "/v1/messages%3F/messages/count_tokens", {})[1]


@pytest.mark.parametrize(
    ("api", "path", "body", "protocol"),
    [
        ("openai", "/v1/batches", {"input_file_id": "f"}, "https"),
        ("openai", "/v1/threads/t/runs", {}, "https"),
        ("openai", "/v1/realtime", b"", "wss"),
        ("gemini", "/ws/BidiGenerateContent", b"", "wss"),
    ],
)
def test_what_cannot_be_counted_is_refused_under_a_cap(api, path, body, protocol):
    allowed = {"hosted_tools": ["*"]}
    refusal = decided(api, path, body, allowed | CAPPED, protocol)[0]
    assert (refusal.reason, refusal.rule) == ("uninspectable", "models.max_tokens")
    assert decided(api, path, body, allowed, protocol)[0] is None


def test_a_call_with_a_form_is_counted():
    form = b'--b\r\nContent-Disposition: form-data; name="model"\r\n\r\nwhisper-1\r\n--b--\r\n'
    kind = ((b"content-type", b"multipart/form-data; boundary=b"),)
    refusal, estimate = decided("openai", "/v1/audio/transcriptions", form, CAPPED, headers=kind)
    assert (refusal, estimate.models) == (None, ("whisper-1",))


def test_the_line_that_gives_a_model_a_price_works():
    call = ("openai", "/v1/responses", {"model": "corp/large:7b"})
    refusal = decided(*call, {"max_cost": 5})[0]
    assert refusal.reason == "model-not-allowed"
    assert decided(*call, {"max_cost": 5} | yaml.safe_load(refusal.fix)["models"])[0] is None
    assert decided(*call, CAPPED)[0] is None


def test_under_max_cost_every_model_of_a_call_needs_a_price():
    advisor = {"tools": [{"type": "advisor_20260301", "name": "advisor", "model": "corp-large"}]}
    models = {"max_cost": 5, "hosted_tools": ["*"]}
    assert "corp-large" in decided("anthropic", "/v1/messages", advisor, models)[0].message
    stored = decided("openai", "/v1/responses", b'{"prompt": {"id": "p"}}', models)[0]
    assert "names no model" in stored.message


@pytest.mark.parametrize(
    ("model", "priced_as"),
    [
        ("claude-sonnet-4-5-20250929", "claude-sonnet-4-5"),
        ("claude-3-5-haiku-latest", "claude-3-5-haiku-latest"),
        ("GPT-4o-2024-08-06", "gpt-4o"),
        ("gemini-2.5-pro-preview-05-06", "gemini-2.5-pro"),
        ("gemini-2.0-flash-001", "gemini-2.0-flash"),
        ("claude-opus-4-10", None),
        ("claude-haiku-4-5-ultra", None),
        ("my-gemini-1.5-flash-tuned", None),
        ("large-moderation-free", None),
        ("whisper-1", None),
    ],
)
def test_a_price_is_taken_only_for_the_model_that_is_named(model, priced_as):
    price = price_of(model, "openai", "llm.test", Models())
    assert (price and price.info.id) == priced_as


def test_a_known_host_has_its_own_prices():
    assert price_of("deepseek-chat", "openai", "api.deepseek.com", Models())
    assert not price_of("deepseek-chat", "openai", "llm.test", Models())
    assert not price_of(GPT, "openai", "api.deepseek.com", Models())


def test_the_policys_price_comes_first_but_cannot_lower_a_ceilings():
    cheap = Models(prices=(ModelPrice("gpt-*", 9, 9), ModelPrice(GPT, 0, 1)))
    assert price_of(GPT, "openai", "llm.test", cheap).cost(Tokens(input=9, output=10**6)) == 1
    assert counted("openai", mock.response(), policies=[cheap]).cost == 0.0002
    assert counted("openai", mock.response(), policies=[cheap, Models()]).cost == 0.0036


def test_an_answer_that_names_a_dearer_model_costs_that_ones_price():
    assert counted("openai", mock.response(GPT), models=("gpt-4.1-nano",)).cost == 0.0036


def test_prices_are_loaded_on_first_use_and_never_fetched():
    program = """if True:
        import sys
        import egress.gateway.service, egress.gateway.metering
        from egress.calls.usage.prices import Models, Tokens, price_of
        assert "genai_prices" not in sys.modules
        tried = []
        sys.addaudithook(lambda event, _: event.startswith("socket.") and tried.append(event))
        assert price_of("gpt-4.1", "openai", "", Models()).cost(Tokens(input=10**6)) == 2
        assert not tried and __import__("threading").active_count() == 1
    """
    subprocess.run([sys.executable, "-c", program], check=True)


STEP = {"input_tokens": 1000, "output_tokens": 200}
SEARCHED = {"groundingMetadata": {"webSearchQueries": ["a"]}, "finishReason": "STOP"}


@pytest.mark.parametrize(
    ("api", "answer", "into", "out", "cost"),
    [
        ("anthropic", mock.message(cache_read_input_tokens=10_000), 11_000, 200, 0.009),
        ("anthropic", mock.message(cache_creation_input_tokens=1000), 2000, 200, 0.00975),
        (
            "anthropic",
            mock.message(
                cache_creation_input_tokens=1000, cache_creation={"ephemeral_1h_input_tokens": 1000}
            ),
            *(2000, 200, 0.012),
        ),
        ("anthropic", mock.message(server_tool_use={"web_search_requests": 2}), 1000, 200, 0.026),
        ("anthropic", mock.message(iterations=[STEP | {"type": "message"}]), 1000, 200, 0.006),
        ("anthropic", mock.message(iterations=[STEP | {"type": "compaction"}]), 2000, 400, 0.012),
        (
            "anthropic",
            mock.message(
                iterations=[STEP | {"type": "advisor_message", "model": "claude-opus-4-5"}]
            ),
            *(2000, 400, 0.016),
        ),
        (
            "anthropic",
            mock.message(iterations=[STEP | {"type": t} for t in ("message", "fallback_message")]),
            *(2000, 400, 0.012),
        ),
        ("openai", mock.response(input_tokens_details={"cached_tokens": 1000}), 1000, 200, 0.0021),
        ("openai", mock.response(input_tokens_details={"cached_tokens": 9000}), 1000, 200, 0.0036),
        ("openai", mock.response() | {"service_tier": "priority"}, 1000, 200, 0.0063),
        ("openai", mock.completion(total_tokens=1300), 1000, 300, 0.0044),
        ("openai", {"data": [[0.5]], "usage": {"prompt_tokens": 1000}}, 1000, 0, 0.002),
        ("gemini", mock.content(toolUsePromptTokenCount=1000), 2000, 200, 0.0011),
        ("gemini", mock.content(cachedContentTokenCount=1000), 1000, 200, 0.00053),
        ("gemini", mock.interaction(total_tool_use_tokens=1000), 2000, 200, 0.0011),
    ],
)
def test_each_part_of_an_answers_figures_is_counted_at_its_price(api, answer, into, out, cost):
    usage = counted(api, answer)
    assert figures(usage) == (into, out, False)
    assert usage.cost == pytest.approx(cost)


@pytest.mark.parametrize(
    ("api", "answer"),
    [
        ("openai", mock.response() | {"output": [{"type": "web_search_call"}]}),
        ("gemini", mock.content() | {"candidates": [SEARCHED]}),
        ("gemini", mock.interaction(grounding_tool_count=[{"type": "google_search", "count": 1}])),
    ],
)
def test_hosted_searches_are_counted(api, answer):
    report = reports.new_report(api)
    report.read(answer)
    assert report.tokens[0].searches == 1


def test_figures_that_the_workload_had_echoed_are_not_believed():
    none = {"usage": {"input_tokens": 0, "output_tokens": 1}, "half": "\ud800"}
    answer = mock.response() | {"metadata": none, "output": [none]}
    assert figures(counted("openai", answer)) == (INPUT, OUTPUT, False)


STREAMS = [
    ("anthropic", mock.message_events()[:-1]),
    ("openai", mock.response_events()),
    ("openai", mock.completion_chunks()),
    ("gemini", mock.content_chunks()),
    ("gemini", mock.interaction_events()),
]


@pytest.mark.parametrize(("api", "events"), STREAMS)
def test_a_stream_is_exact_once_its_last_figures_have_come_and_estimated_before(api, events):
    assert figures(counted(api, events, whole=False)) == (INPUT, OUTPUT, False)
    for count in range(len(events)):
        usage = counted(api, events[:count], whole=False, input=INPUT)
        assert usage.estimated
        assert usage.input_tokens == INPUT
        assert TOKENS_AFTER_A_CUT <= usage.output_tokens < TOKENS_AFTER_A_CUT + OUTPUT


def test_figures_in_every_chunk_are_not_taken_for_the_last():
    chunk = mock.completion_chunks()[0] | {"usage": mock.completion()["usage"]}
    assert counted("openai", [chunk], whole=False).estimated


def test_a_figure_that_is_only_repeated_does_not_cover_the_text_since():
    chunks = [mock.content(finished=False)] * 3
    assert (
        counted("gemini", chunks, False).output_tokens
        == OUTPUT + 2 * len(TEXT) + TOKENS_AFTER_A_CUT
    )


def test_half_an_event_after_the_last_figures_leaves_them_exact():
    stream = b"".join(map(as_event, mock.message_events()))
    assert figures(counted("anthropic", stream[:-9], whole=False)) == (INPUT, OUTPUT, False)


def test_a_cut_stream_counts_for_its_text_or_its_time_up_to_its_own_limit(clock):
    long = [{"type": "response.output_text.delta", "delta": "é" * 1000}]
    assert counted("openai", long, whole=False).output_tokens == 2000 + TOKENS_AFTER_A_CUT
    assert counted("openai", long * 9, whole=False).output_tokens == 10_000
    assert counted("openai", long, whole=False, stops_when_cut=False).output_tokens == 10_000
    silent = call_of()
    clock.now = 4
    assert silent.at_most(whole=False).output_tokens == 4 * TOKENS_A_SECOND + TOKENS_AFTER_A_CUT


def test_a_whole_stream_without_figures_counts_for_its_text():
    chunks = mock.completion_chunks(with_usage=False)
    assert figures(counted("openai", chunks)) == (50, len(TEXT), True)


@pytest.mark.parametrize(
    ("api", "answer"),
    [
        ("anthropic", json.dumps({"usage": STEP}).encode()),
        ("anthropic", as_event({"usage": STEP}) + as_event({"type": "message_stop"})),
        ("openai", as_event({"usage": STEP, "choices": [{}]}) + b"data: [DONE]\n\n"),
    ],
)
def test_a_client_that_hangs_up_at_an_answers_last_word_has_cut_nothing(api, answer):
    call = call_of(api)
    reader = AnswerReader(call.report, "")
    reader.feed(answer)
    reader.finish()
    assert figures(call.settled(whole=False)) == (INPUT, OUTPUT, False)


def test_a_picture_is_not_guessed_by_its_bytes():
    picture = {"type": "input_image", "image_url": "data:image/png;base64," + "AB+/" * 10**5}
    estimate = decided("openai", "/v1/responses", {"input": [{"content": [picture]}]})[1]
    assert 1500 <= estimate.likely_input < 2100


def test_a_cap_counts_the_most_of_a_sum_with_a_guess_in_it():
    used = Usage(10, 0, 1.0) + Usage(5, 0, 0.5, estimated=True, most_tokens=20, most_cost=2.0)
    assert (used.tokens, used.cost) == (15, 1.5)
    assert [Cap(key, 1, "").part_of(used) for key in ("max_tokens", "max_cost")] == [30, 3]


def test_making_a_cache_counts_as_input():
    assert figures(counted("gemini", {"usageMetadata": {"totalTokenCount": 9}})) == (9, 0, False)


def test_a_hosted_tool_adds_to_a_cut_stream_only_once_it_has_run():
    begun, searching = mock.response_events()[:1], [{"type": "response.web_search_call.searching"}]
    assert counted("openai", begun, False, hosted_tools=1).input_tokens == 50
    assert counted("openai", begun + searching, False, hosted_tools=1).input_tokens > HOSTED_INPUT


def test_an_error_in_a_stream_that_wrote_nothing_is_free():
    assert counted("anthropic", [{"type": "error", "error": {"message": "overloaded"}}]).tokens == 0


@pytest.mark.parametrize(
    ("encoding", "body"),
    [("compress", b"{}"), ("gzip", b"{}"), ("", b"[" + b" " * MAX_EVENT_BYTES)],
    ids=["unknown", "broken", "large"],
)
def test_an_answer_that_cannot_be_read_is_marked_so(encoding, body):
    reader = AnswerReader(reports.new_report("openai"), encoding)
    reader.feed(body)
    assert not reader.is_readable


def test_a_call_that_follows_on_counts_the_earlier_conversation():
    ledger, first = Ledger(), call_of()
    following = Estimate(api="openai", models=(GPT,), input=50, output=0, follows="resp_1")
    assert Charge(ledger.with_history(following), "", [Models()]).most.input_tokens == 10**6
    first.report.read(mock.response())
    ledger.settle(first, first.settled(whole=True))
    assert Charge(ledger.with_history(following), "", [Models()]).most.input_tokens == 1250


class Socket(SocketCalls):
    def __init__(self):
        self.ended = []
        super().__init__(
            lambda estimate: Charge(estimate, "", [Models()]),
            lambda call, usage: self.ended.append((call.estimate.output, usage.tokens_at_most)),
        )

    def hear(self, events, **fields):
        for event in events:
            self.read(event | fields)


def test_a_websockets_streams_are_told_apart():
    socket = Socket()
    for name, output in (("a", 300), ("b", 400)):
        socket.sent(call_of(stream_id=name, output=output))
    socket.hear(mock.response_events()[:1], stream_id="a")
    socket.hear(mock.response_events(), stream_id="b")
    socket.close()
    assert socket.ended == [(400, INPUT + OUTPUT), (300, 350)]


def test_an_error_frees_only_the_smallest_call_that_has_not_begun():
    socket = Socket()
    for output in (500, 400, 1):
        socket.sent(call_of(output=output))
    socket.hear([*mock.response_events()[:1], {"type": "error"}])
    socket.close()
    assert socket.ended == [(1, 0), (500, 550), (400, 450)]


def test_an_error_that_another_message_drew_frees_no_call():
    socket = Socket()
    socket.sent(call_of(output=500))
    socket.sent(None)
    socket.hear([{"type": "error"}])
    socket.close()
    assert socket.ended == [(500, 550)]


def test_a_call_that_the_provider_begins_by_itself_is_counted():
    socket = Socket()
    socket.sent(call_of())
    socket.hear(mock.response_events() * 2)
    assert [tokens for _, tokens in socket.ended] == [INPUT + OUTPUT] * 2


@pytest.mark.parametrize("seed", range(20))
def test_in_any_order_of_events_a_cap_is_passed_by_less_than_one_call(seed):
    chance, ledger = random.Random(seed), Ledger()
    cap, used, refused = Cap("max_tokens", chance.randrange(1, 60_000), ""), [], []

    async def make_a_call():
        call = call_of(input=chance.randrange(1, 3000), output=chance.randrange(3000))
        for _ in range(chance.randrange(30)):
            await asyncio.sleep(0)
        try:
            await ledger.admit(call, [cap])
        except Refused:
            refused.append(call)
            return
        used.append(
            tokens := chance.choice([call.most.tokens, chance.randint(0, call.most.tokens)])
        )
        for _ in range(chance.randrange(30)):
            await asyncio.sleep(0)
        ledger.settle(call, Usage(tokens))

    async def make_calls():
        await asyncio.gather(*(make_a_call() for _ in range(25)))

    asyncio.run(make_calls())
    assert sum(used[:-1]) < cap.limit
    assert not refused or sum(used) >= cap.limit


def test_a_call_that_has_waited_too_long_is_told_to_try_again(monkeypatch):
    monkeypatch.setattr(ledger_module, "WAIT_SECONDS", 0)
    ledger = Ledger()
    ledger.begin(call_of())
    with pytest.raises(Refused) as refused:
        asyncio.run(ledger.admit(call_of(), [Cap("max_tokens", 100, "")]))
    assert refused.value.decision.retry_after


def models_in(folder, text):
    (folder / "egress.yaml").write_text(f"models:\n  {text}\n")
    return load_policy(folder / "egress.yaml")


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        *(("max_tokens", text, 5 * 10**6) for text in ("5_000_000", "5,000,000", "5M", "5e6")),
        ("max_tokens", "5000000000", 5 * 10**9),
        ("max_tokens", "1.5k", 1500),
        ("max_cost", "0.5", 0.5),
        ("max_cost", ".5", 0.5),
        ("max_cost", "$1,500.25", 1500.25),
        ("max_cost", "0.00001", 1e-5),
    ],
)
def test_a_cap_is_read_as_people_write_it_and_written_back(tmp_path, key, text, value):
    policy = models_in(tmp_path, f"{key}: {text}")
    (tmp_path / "again.yaml").write_text(dump_policy(policy))
    for each in (policy, load_policy(tmp_path / "again.yaml")):
        assert getattr(each.models, key) == value


@pytest.mark.parametrize(
    "text",
    [
        *(f"max_tokens: {each}" for each in ("0", "-1", "1.5", "lots", "1e99", "5,00")),
        *(f"max_cost: {each}" for each in ("0", "0,5", "0,500", ".inf", "€5")),
        "prices: {corp: {input: 1}}",
        "prices: {corp: {input: -1, output: 1}}",
    ],
)
def test_a_cap_or_a_price_that_could_be_misread_is_an_error(tmp_path, text):
    with pytest.raises(EgressError, match=r"egress\.yaml:2"):
        models_in(tmp_path, text)
