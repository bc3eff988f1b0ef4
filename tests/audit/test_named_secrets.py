import json
import random
import re
import shlex

import pytest

from egress.audit.named_secrets import (
    mask_body,
    mask_command,
    mask_command_line,
    mask_query,
    mask_urls,
)
from tests.audit.runs import Recording, egress

VALUE = "hunter" + "2x"
RANDOM = random.Random(1).randbytes(12).hex()


@pytest.mark.parametrize(
    "query",
    [
        "X-Amz-Expires=300&X-Amz-Signature={}&X-Amz-SignedHeaders=host",
        "X-Amz-Security-Token={}",
        "X-Goog-Signature={}",
        "sv=2024&sig={}",
        "access_token={}&page=2",
        "access%5Ftoken={}",
        "accessToken={}",
        "a=1;client_secret={}",
        "user[password]={}",
        "user%5Bpassword%5D={}",
        "APIKEY={}",
        "api-key={}",
        "token_v2={}",
        "password_confirmation={}",
        "sessionKey={}",
        "id_token_hint={}",
    ],
)
def test_only_the_value_of_a_secret_parameter_is_masked(query):
    assert mask_query(query.format(VALUE)) == query.format("[masked]")


def test_a_value_is_masked_to_its_end():
    assert mask_query("a=1&password=it's;a\"b&c=2") == "a=1&password=[masked]&c=2"
    assert mask_command(["curl", "http://a.test/?token=it's"])[1] == "http://a.test/?token=[masked]"


def test_a_vague_name_is_masked_only_with_a_random_value():
    assert mask_query(f"key={RANDOM}&code={RANDOM}") == "key=[masked]&code=[masked]"
    assert mask_query(f"rlkey={RANDOM}&secret_id={RANDOM}").count("[masked]") == 2
    plain = "key=photos/2026/holiday-01.jpg&code=404&max_tokens=9&token_type=bearer&pageToken=abc"
    assert mask_query(plain + "&author=ada&design=x&bypass=1&to=a%40b.test").count("[masked]") == 0


def test_a_secret_is_masked_in_a_path_a_login_and_a_url_within_a_url():
    assert mask_urls(f"/cart;jsessionid={VALUE}") == "/cart;jsessionid=[masked]"
    assert mask_urls(f"see https://ada:{VALUE}@a.test/") == "see https://ada:[masked]@a.test/"
    assert mask_query(f"next=%2Fhome%3Ftoken%3D{VALUE}&a=1") == "next=[masked]&a=1"
    assert mask_query(f"next=/home?token={VALUE}") == "next=[masked]"
    assert mask_query(f"hdnts=exp=1~hmac={VALUE}") == "hdnts=[masked]"
    assert mask_query(f"data=%7B%22password%22%3A%22{VALUE}%22%7D") == "data=[masked]"
    assert mask_query("cursor=YWJj==&q=a=b~c") == "cursor=YWJj==&q=a=b~c"
    assert mask_query("next=https%3A%2F%2Fa.test%3Fq%3D1") == "next=https%3A%2F%2Fa.test%3Fq%3D1"


COMMANDS = [
    "vault-get --user ada --password {} prod",
    "vault-get --password={} prod",
    "vault-get -password {}",
    "vault login password={}",
    "get --client-secret {} --api-key={}",
    "docker login -u ada -p {} registry.test",
    "get -u ada -p {}",
    "vault login {}",
    "curl -uada:{} https://a.test",
    "openssl enc -d -k {} -in token.enc",
    "sshpass -p{} ssh a.test",
    "mysql -u ada -p{} shop",
    "env PGPASSWORD={} psql",
    "DB_PASS={} ./get",
    "curl -su ada:{} https://a.test",
    "curl --user=ada:{} https://a.test",
    "curl -H 'Authorization: {}' https://a.test",
    "curl -H 'X-Api-Key: {}' https://a.test",
    "curl -d 'grant_type=x&client_secret={}' https://a.test",
    "curl --data=client_secret={}",
    "curl 'https://a.test/?access_token={}&a=1'",
    """curl -d '{{"user": "ada", "password": "{}"}}'""",
    "psql postgres://ada:{}@db.test/shop",
    "psql 'host=db password={}'",
    "aws configure set aws_secret_access_key {}",
    "openssl rsa -passin {}",
    "git -c 'http.extraHeader=Authorization: {}' fetch",
    """python -c "connect(user='ada', password='{}')" """,
    "java -Ddb.password={} Main",
    "curl -b {} https://a.test",
    "op read --session {} op://a/b",
    "bw get password shop --session={}",
    "smbclient -U ada%{} //a.test/share",
    "xfreerdp /password:{}",
    "migrate '--dsn=ada:{}@tcp(db)/shop'",
]


@pytest.mark.parametrize("command", COMMANDS)
def test_a_commands_secret_is_masked_as_a_line_as_words_and_in_a_script(command):
    line, masked = command.format(VALUE, VALUE), command.format("[masked]", "[masked]")
    assert shlex.split(mask_command_line(line)) == shlex.split(masked)
    assert mask_command(shlex.split(line)) == shlex.split(masked)
    *_, script = mask_command(["sh", "-c", f"cd /x && {line}; ls"])
    assert shlex.split(script) == shlex.split(f"cd /x && {masked}; ls")


@pytest.mark.parametrize(
    "line",
    [
        "gh auth token --hostname a.test",
        "get --password-file ./pw --token-url https://a.test --secret-id prod --max-tokens 5",
        "docker login --password-stdin a.test; mkdir -p build",
        'get --password "$PASSWORD" -H "Authorization: Bearer ${TOKEN}"',
        'get --password "$(cat ./pw)" --token=$(pass show web)',
        'echo "$TOKEN" | docker login --password-stdin',
        "psql --no-password shop",
        "mysql -u ada -p shop",
        "docker run -u 1000:1000 -p 80:80 web",
        "pip install token==1.0 'auth>=2' git+ssh://git@a.test/x",
        "echo \"it's\"   'a  b' | tr a b",
    ],
)
def test_a_command_without_a_secret_keeps_its_spelling(line):
    assert mask_command_line(line) == line
    assert mask_command(["sh", "-c", line]) == ["sh", "-c", line]


@pytest.mark.parametrize(
    "line",
    [
        "echo {} | docker login --password-stdin",
        "gh auth login --with-token <<< {}",
        "get --password \\\n  {}",
        "get --token $(login --password {} )",
    ],
)
def test_a_secret_is_masked_across_a_pipe_a_line_or_a_substitution(line):
    assert mask_command_line(line.format(VALUE)) == line.format("[masked]")


def test_no_part_of_a_password_survives_however_it_is_quoted():
    chance = random.Random(7)
    for _ in range(500):
        password = "Z" + "Z".join(chance.choices(" '\"\\;&|=:$@#?-\n", k=chance.randrange(6))) + "Z"
        form = chance.choice([["--password", password], [f"--password={password}"]])
        words = ["get", *form, "prod"]
        for _ in range(chance.randrange(3)):
            words = ["sh", "-c", shlex.join(words)]
        for masked in (" ".join(mask_command(words)), mask_command_line(shlex.join(words))):
            assert ("Z" in masked, "prod" in masked) == (False, True), words


def test_no_file_for_the_auditor_has_them(tmp_path):
    run = Recording(start={"command": ["./agent", "--password", VALUE]})
    run.allowed("files.test", "/a.tgz", query=f"X-Amz-Signature={VALUE}&part=1")
    run.refused(query=f"access_token={VALUE}", message=f"no https://a.test/?token={VALUE}")
    run.log.write("exec", id=9, command=["sh", "-c", f"login --token {VALUE}"], user="1000")
    folder = run.seal()
    shown = folder.log.read_text() + egress("report", "-o", "-").stdout
    assert VALUE not in shown
    assert "X-Amz-Signature=[masked]&part=1" in shown


BODIES = [
    '{"password": "VALUE"}',
    json.dumps({"arguments": json.dumps({"user": "ann", "password": "VALUE"})}),
    json.dumps({"prompt": 'é, so connect(password="VALUE")'}),
    json.dumps({"prompt": "so connect(password='VALUE')"}),
    json.dumps({"file": "HOST=db\nDB_PASSWORD=VALUE\n"}),
    json.dumps({"prompt": "send\nAuthorization: Bearer VALUE"}),
    '{"Authorization": ["Bearer VALUE"]}',
    r'{"next": "https://a.test/?a=1\u0026token=VALUE"}',
    r'{"db": "postgres:\/\/ann:VALUE@db"}',
    "access_token=VALUE&scope=x",
    "HOST=db\nDB_PASSWORD=VALUE,VALUE&VALUE\n",
    json.dumps({"file": "HOST=db\nexport DB_PASSWORD=VALUE(9\n"}),
    '{"Authorization": ["Bearer VALUE", "", "Basic VALUE"], "n": 1}',
    '<wsse:Password Type="text">VALUE</wsse:Password>',
    'form-data; name="password"\r\nContent-Length: 5\r\n\r\nVALUE\r\n--',
]


def test_code_that_only_speaks_of_secrets_is_kept_whole():
    code = 'pw = getpass("Password: ")\nos.system(cmd)\nClient(api_key=api_key, n=1)\nprint("done")'
    for body in (code, json.dumps({"content": code})):
        assert mask_body(body.encode(), "application/json") == body.encode()


@pytest.mark.parametrize("kind", ["text/plain", "application/x-www-form-urlencoded"])
@pytest.mark.parametrize("body", BODIES)
def test_a_named_secret_in_a_body_is_masked_and_nothing_else(body, kind):
    masked = mask_body(body.encode(), kind).decode()
    assert "VALUE" not in masked
    if body.startswith("{"):
        assert json.loads(masked).keys() == json.loads(body).keys()
    clean = re.sub(r"(?i)password|token|authorization|ann:", "note", body).encode() + b"\xff"
    assert mask_body(clean, kind) == clean
