"""Tokens and cost are recorded for the makers' own SDKs, and caps end further calls."""

import json
import secrets
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from egress.calls.usage.charge import TOKENS_AFTER_A_CUT
from egress.calls.usage.estimate import LIKELY_OUTPUT
from tests.support import model_answers as mock
from tests.support.login_server import jwt
from tests.support.model_answers import CLAUDE, GEMINI, GPT, INPUT, OUTPUT, TEXT, serve_models
from tests.support.origin import Origin
from tests.support.proxy import RunningProxy
from tests.support.routes import COMPRESSORS, Reply, json_reply
from tests.support.waiting import wait_for

APIS = ("anthropic", "openai", "gemini")
CALL = INPUT + OUTPUT
COSTS = {CLAUDE: 0.006, GPT: 0.0036, GEMINI: 0.0008}
CHAT = [{"role": "user", "content": "Hello"}]
LONG_CHAT = [{"role": "user", "content": "x" * INPUT}]
"""Its bytes cover the tokens that the stand-in reports, as a real prompt's do."""


class Setup:
    def __init__(self, folder, ca, origin, flags=(), **models):
        self.origin = origin
        rules = [{"host": f"{api}.test", "port": origin.port, "api": api} for api in APIS]
        self.proxy = RunningProxy(
            folder, ca, {"allow": rules, "models": models or None}, flags=flags
        )

    def url(self, api, path="", scheme="https"):
        return self.origin.url(f"{api}.test", path, scheme)

    def call(self, api="anthropic", path="/v1/messages", words="", **body):
        return self.url(api, path), {"x-mock": words}, json.dumps(body)

    def post(self, *arguments, **body):
        return self.proxy.request("POST", *self.call(*arguments, **body))

    def stream(self, *arguments, **body):
        return self.proxy.stream("POST", *self.call(*arguments, stream=True, **body))

    def message(self, words="", **body):
        body = {"model": CLAUDE, "max_tokens": OUTPUT, "messages": LONG_CHAT} | body
        return self.post(words=words, **body)

    def socket(self):
        return self.proxy.websocket(self.url("openai", "/v1/responses", "wss"))

    def usage(self):
        """Of the latest request."""
        last = self.proxy.records("request")[-1]
        return self.proxy.wait_for_record("response", id=last["id"]).get("usage")

    def most_output(self):
        """Of the latest request, whose input counts as its bytes."""
        return self.usage()["most_tokens"] - len(self.origin.requests[-1].body)


@pytest.fixture(scope="module")
def uncapped(tmp_path_factory, ca):
    with serve_models(Origin(ca)) as origin:
        setup = Setup(tmp_path_factory.mktemp("usage"), ca, origin)
        with setup.proxy:
            yield setup


@pytest.fixture
def capped(tmp_path, ca):
    with ExitStack() as stack:

        def start(**models):
            setup = Setup(tmp_path, ca, stack.enter_context(serve_models(Origin(ca))), **models)
            stack.enter_context(setup.proxy)
            return setup

        yield start


def assert_exact(usage, model):
    assert (usage["input_tokens"], usage["output_tokens"]) == (INPUT, OUTPUT)
    assert (usage["model"], usage["estimated"]) == (model, False)
    assert usage["cost"] == pytest.approx(COSTS[model])


def create(socket, text="Hello", **fields):
    socket.send(json.dumps({"type": "response.create", "model": GPT, "input": text} | fields))


def read_until(socket, kind):
    while json.loads(socket.recv(60))["type"] != kind:
        pass


def test_anthropics_sdk_is_counted(uncapped):
    import anthropic

    http = anthropic.DefaultHttpxClient(proxy=uncapped.proxy.url, verify=uncapped.proxy.context())
    url, call = uncapped.url("anthropic"), {"model": CLAUDE, "max_tokens": 999, "messages": CHAT}
    with anthropic.Anthropic(api_key="-", base_url=url, http_client=http) as c:
        assert c.messages.create(**call).content[0].text == TEXT
        assert_exact(uncapped.usage(), CLAUDE)
        with c.messages.stream(**call) as stream:
            assert stream.get_final_text() == TEXT
        assert_exact(uncapped.usage(), CLAUDE)
        assert c.messages.count_tokens(model=CLAUDE, messages=CHAT).input_tokens == INPUT
        assert uncapped.usage() is None


def test_openais_sdk_is_counted(uncapped):
    import openai

    proxy = uncapped.proxy
    http = openai.DefaultHttpxClient(proxy=proxy.url, verify=proxy.context())
    with openai.OpenAI(api_key="-", base_url=uncapped.url("openai", "/v1"), http_client=http) as c:
        assert c.responses.create(model=GPT, input="Hello").output_text == TEXT
        assert_exact(uncapped.usage(), GPT)
        assert len(list(c.responses.create(model=GPT, input="Hello", stream=True))) == 3
        assert_exact(uncapped.usage(), GPT)
        c.chat.completions.create(model=GPT, messages=CHAT)
        assert_exact(uncapped.usage(), GPT)
        options = {"stream": True, "stream_options": {"include_usage": True}}
        assert len(list(c.chat.completions.create(model=GPT, messages=CHAT, **options))) == 3
        assert_exact(uncapped.usage(), GPT)


def test_googles_sdk_is_counted(uncapped):
    from google import genai

    arguments = {"proxy": uncapped.proxy.url, "verify": uncapped.proxy.context()}
    options = {"base_url": uncapped.url("gemini"), "client_args": arguments}
    with genai.Client(api_key="-", http_options=options) as client:
        assert client.models.generate_content(model=GEMINI, contents="Hello").text == TEXT
        assert_exact(uncapped.usage(), GEMINI)
        assert len(list(client.models.generate_content_stream(model=GEMINI, contents="Hi"))) == 2
        assert_exact(uncapped.usage(), GEMINI)
        assert client.interactions.create(model=GEMINI, input="Hello").status == "completed"
        assert_exact(uncapped.usage(), GEMINI)
        assert len(list(client.interactions.create(model=GEMINI, input="Hi", stream=True))) == 2
        assert_exact(uncapped.usage(), GEMINI)


@pytest.mark.parametrize("path", ["/", "/chat", "/llm/generate/"])
@pytest.mark.parametrize(
    ("api", "body", "answer"),
    [
        ("anthropic", {"model": CLAUDE, "messages": CHAT}, {"usage": mock.message()["usage"]}),
        ("openai", {"model": GPT, "messages": CHAT}, {"usage": mock.completion()["usage"]}),
        ("openai", {"input": "Hello"}, mock.response()),
        ("gemini", {"contents": []}, mock.content(finished=False)),
    ],
)
def test_a_call_is_counted_on_any_path(uncapped, path, api, body, answer):
    uncapped.origin.routes[path] = lambda _: json_reply(answer)
    assert uncapped.post(api, path, **body).json() == answer
    assert_exact(uncapped.usage(), {"anthropic": CLAUDE, "openai": GPT, "gemini": GEMINI}[api])


def test_the_turns_of_realtime_and_live_are_recorded(uncapped, monkeypatch):
    done = {"type": "response.done", "response": {"usage": mock.response()["usage"]}}
    turn = {"usageMetadata": {"promptTokenCount": INPUT, "responseTokenCount": OUTPUT}}
    for api, path, first, answer, model in (
        ("openai", f"/v1/realtime?model={GPT}", {"type": "response.create"}, done, GPT),
        ("gemini", "/ws/BidiGenerateContent", {"setup": {"model": GEMINI}}, turn, GEMINI),
    ):
        monkeypatch.setattr(uncapped.origin, "on_message", lambda *_, a=answer: [json.dumps(a)])
        with uncapped.proxy.websocket(uncapped.url(api, path, "wss")) as socket:
            socket.send(json.dumps(first))
            socket.recv(60)
        assert_exact(uncapped.usage(), model)


def test_what_an_answer_issued_may_be_sent_back(uncapped):
    issued, other = (jwt(jti=secrets.token_hex(18)) for _ in range(2))
    event = {"type": "content_block_delta", "delta": {"signature": issued}}
    uncapped.origin.routes["/signed/v1/messages"] = lambda _: Reply(
        [mock.as_event(event)], 200, {"content-type": "text/event-stream"}
    )
    assert uncapped.message(path="/signed/v1/messages", stream=True).status == 200
    said = ([{"role": "assistant", "content": each}] for each in (issued, other))
    assert [uncapped.message(messages=each).refusal for each in said] == [None, "leak"]


def test_geminis_array_is_counted(uncapped):
    answer = uncapped.post("gemini", f"/v1beta/models/{GEMINI}:streamGenerateContent", contents=[])
    assert answer.json() == mock.content_chunks()
    assert_exact(uncapped.usage(), GEMINI)


@pytest.mark.parametrize("encoding", ["br", "zstd"])
@pytest.mark.parametrize("stream", [False, True])
def test_a_packed_answer_is_counted_and_arrives_as_it_was_sent(uncapped, encoding, stream):
    events = b"".join(map(mock.as_event, mock.message_events()))
    sent = COMPRESSORS[encoding](events if stream else json.dumps(mock.message()).encode())
    assert uncapped.message(encoding, stream=stream).body == sent
    assert_exact(uncapped.usage(), CLAUDE)


def test_the_provider_is_offered_only_encodings_that_can_be_read(uncapped):
    url, _, body = uncapped.call(model=CLAUDE, max_tokens=9, messages=CHAT)
    uncapped.proxy.request("POST", url, {"accept-encoding": "dcz, gzip, *"}, body)
    assert uncapped.origin.requests[-1].header("accept-encoding") == "gzip"


def test_a_stream_stays_live(uncapped):
    with uncapped.stream(words="hold", model=CLAUDE, max_tokens=999, messages=CHAT) as answer:
        while TEXT.encode() not in answer.readline():
            pass
        uncapped.origin.release()
        assert b"message_stop" in answer.read()
    assert_exact(uncapped.usage(), CLAUDE)


def test_each_call_of_a_websocket_is_recorded_as_it_ends(uncapped):
    before = len(uncapped.proxy.records("usage"))
    with uncapped.socket() as socket:
        for count in (before + 1, before + 2):
            create(socket)
            read_until(socket, "response.completed")
            assert len(uncapped.proxy.records("usage")) == count
        create(socket, "fail")
        read_until(socket, "error")
    first, second, failed = (each["usage"] for each in uncapped.proxy.records("usage")[before:])
    assert_exact(first, GPT)
    assert (second, failed["input_tokens"], failed["cost"]) == (first, 0, 0)
    total = uncapped.usage()
    assert (total["calls"], total["input_tokens"], total["cost"]) == (3, 2 * INPUT, 2 * COSTS[GPT])


def test_max_tokens_ends_further_calls_and_nothing_else(capped):
    run = capped(max_tokens=2 * CALL + 1)
    assert [run.message("fail").status for _ in range(4)] == [529] * 4
    assert [run.message(max_tokens=64_000).status for _ in range(3)] == [200] * 3
    run.origin.forget()
    refused = run.message()
    assert (refused.status, refused.refusal) == (403, "budget-exceeded")
    assert "max_tokens of models is 2,401 tokens, and this run has used 3,600" in refused.text
    assert run.post("openai", "/v1/responses", model=GPT).refusal == "budget-exceeded"
    assert run.origin.received_nothing()
    assert run.proxy.records("request")[-1]["source"].startswith(f"{run.proxy.policy}:")
    assert run.post(path="/v1/messages/count_tokens", model=CLAUDE, messages=CHAT).status == 200
    total = run.proxy.stop().records("end")[0]["usage"]
    assert (total["input_tokens"], total["output_tokens"]) == (3 * INPUT, 3 * OUTPUT)
    assert total["cost"] == pytest.approx(3 * COSTS[CLAUDE])


def test_max_cost_ends_further_calls_and_refuses_a_model_with_no_price(capped):
    run = capped(max_cost=3, prices=mock.OWN_PRICES)
    assert run.message(model="corp-small").refusal == "model-not-allowed"
    assert run.origin.received_nothing()
    refusals = [run.message(model="corp-large").refusal for _ in range(3)]
    assert refusals == [None, None, "budget-exceeded"]


def test_a_ceilings_cap_holds_whatever_the_policys_caps_and_prices(capped, tmp_path):
    (ceiling := tmp_path / "ceiling.yaml").write_text("models: {max_cost: 0.01}")
    free = {"*": {"input": 0, "output": 0}}
    run = capped(flags=("--ceiling", ceiling), max_cost=9, prices=free)
    assert run.message(model="corp-large").refusal == "model-not-allowed"
    assert [run.message().refusal for _ in range(3)] == [None, None, "budget-exceeded"]
    assert len(run.origin.requests) == 2
    assert run.proxy.records("request")[-1]["source"] == str(ceiling)


def test_a_ceiling_says_how_an_answer_is_read_and_prices_only_what_it_caps(proxy, origin, tmp_path):
    usage = {"input_tokens": 10**6, "output_tokens": 0}
    answer = {"type": "message", "model": CLAUDE, "usage": usage}
    origin.routes["/v1/messages"] = lambda _: json_reply(answer)
    rule = {"host": f"llm.test:{origin.port}", "api": "anthropic"}
    (ceiling := tmp_path / "ceiling.yaml").write_text(json.dumps({"allow": [rule]}))
    prices = {CLAUDE: {"input": 0.5, "output": 0}}
    policy = {"allow": [rule | {"api": "gemini"}], "models": {"prices": prices}}
    gateway = proxy(policy, flags=["--ceiling", ceiling])
    body = json.dumps({"model": CLAUDE, "max_tokens": 1, "messages": CHAT})
    assert gateway.request("POST", origin.url("llm.test", "/v1/messages"), body=body).status == 200
    counted = gateway.wait_for_record("response")["usage"]
    assert (counted["input_tokens"], counted["cost"]) == (10**6, 0.5)


@pytest.mark.parametrize("cap", [{"max_tokens": 5 * CALL - 1}, {"max_cost": 0.029}], ids=str)
def test_calls_side_by_side_pass_a_cap_by_less_than_one_call(capped, cap):
    run = capped(**cap)
    with ThreadPoolExecutor(12) as threads:
        answers = [threads.submit(run.message, "hold") for _ in range(12)]
        wait_for(lambda: len(run.origin.requests) >= 3, "calls side by side")
        for _ in range(20):  # Time for the others to get through, if they could.
            run.post(path="/v1/messages/count_tokens", model=CLAUDE, messages=CHAT)
        run.origin.release(12)
        refusals = [answer.result().refusal for answer in answers]
    assert (refusals.count(None), refusals.count("budget-exceeded")) == (5, 7)
    assert sum(each.path == "/v1/messages" for each in run.origin.requests) == 5


def test_calls_whose_limits_would_not_all_fit_take_turns_and_none_is_refused(capped):
    run = capped(max_tokens=100_000)
    with ThreadPoolExecutor(8) as threads:
        answers = threads.map(lambda _: run.message(max_tokens=128_000, stream=True), range(8))
        assert [answer.status for answer in answers] == [200] * 8


@pytest.mark.parametrize("by", ["hold", "reset"])
def test_a_stream_that_either_side_cuts_still_counts(capped, by):
    run = capped(max_tokens=2 * CALL)
    body = {"model": GPT, "input": "x" * INPUT, "max_output_tokens": OUTPUT}
    for _ in range(2):
        with run.stream("openai", "/v1/responses", by, **body) as answer:
            while TEXT.encode() not in answer.readline():
                pass
            if by == "reset":
                run.origin.release()
                run.usage()
        usage = run.usage()
        assert usage["estimated"]
        assert CALL <= usage["most_tokens"] < 1.2 * INPUT + OUTPUT
        assert usage["output_tokens"] == len(TEXT) / 4
    assert run.message().refusal == "budget-exceeded"


def test_what_a_stream_has_reported_counts_before_it_ends(capped):
    run = capped(max_tokens=INPUT)
    with run.stream(words="hold", model=CLAUDE, max_tokens=999, messages=CHAT) as answer:
        answer.readline()
        assert run.message().refusal == "budget-exceeded"
        run.origin.release()
        assert b"message_stop" in answer.read()


def test_an_answer_without_figures_is_guessed_and_counts_for_the_most_it_can_have_used(uncapped):
    uncapped.post("openai", "/v1/chat/completions", model=GPT, messages=LONG_CHAT, stream=True)
    usage = uncapped.usage()
    assert usage["estimated"]
    assert INPUT / 4 <= usage["input_tokens"] < 1.1 * INPUT / 4
    assert usage["output_tokens"] == len(TEXT) / 4
    assert usage["cost"] == pytest.approx((2 * usage["input_tokens"] + 8 * len(TEXT) / 4) / 10**6)
    assert INPUT + len(TEXT) <= usage["most_tokens"] < 128_000
    assert usage["most_cost"] > 3 * usage["cost"]
    uncapped.post("openai", "/v1/responses", model=GPT, background=True, max_output_tokens=5000)
    assert uncapped.most_output() == 5000
    assert uncapped.usage()["output_tokens"] == LIKELY_OUTPUT
    assert uncapped.message("silent", max_tokens=5000).status == 502
    assert uncapped.most_output() == 5000


def test_an_answer_that_cannot_be_unpacked_arrives_and_counts_for_its_limit(uncapped):
    uncapped.origin.routes["/odd/v1/messages"] = lambda _: Reply(
        b"?", 200, {"content-encoding": "x"}
    )
    assert uncapped.message(path="/odd/v1/messages", max_tokens=90_000).body == b"?"
    assert uncapped.most_output() == 90_000


def test_a_call_that_never_left_costs_nothing(capped):
    run = capped(max_tokens=1)
    run.origin.close()
    assert [run.message().status for _ in range(2)] == [502, 502]
    assert run.usage() is None


def test_a_batch_must_fit_whole(capped):
    run = capped(max_tokens=10_000)
    call = {"params": {"model": CLAUDE, "max_tokens": 3000, "messages": CHAT}}
    answers = [run.post(path="/v1/messages/batches", requests=[call] * n) for n in (4, 2, 2, 1)]
    assert [each.refusal for each in answers] == ["budget-exceeded", None] * 2
    assert len(run.origin.requests) == 2


def test_a_cap_ends_the_calls_of_a_websocket_even_after_a_cut(capped):
    run = capped(max_tokens=TOKENS_AFTER_A_CUT + CALL)
    with run.socket() as socket:
        create(socket, "hold", max_output_tokens=TOKENS_AFTER_A_CUT)
        read_until(socket, "response.output_text.delta")
        socket.send(json.dumps({"type": "response.steer", "input": "to draw an error"}))
        read_until(socket, "error")
    assert (
        run.usage()["most_tokens"] == len(run.origin.requests[-1].messages[0]) + TOKENS_AFTER_A_CUT
    )
    with run.socket() as socket:
        create(socket)
        read_until(socket, "response.completed")
        create(socket)
        assert run.proxy.wait_for_record("response", reason="budget-exceeded")
    assert len(run.origin.requests[-1].messages) == 1


def test_past_a_cap_a_websocket_cannot_be_steered_into_a_further_call(capped):
    run = capped(max_tokens=CALL)
    with run.socket() as socket:
        create(socket)
        read_until(socket, "response.completed")
        socket.send(json.dumps({"type": "response.steer", "input": "Go on"}))
        assert json.loads(socket.recv(60))["error"]["code"] == "budget-exceeded"
    assert len(run.origin.requests[-1].messages) == 1
