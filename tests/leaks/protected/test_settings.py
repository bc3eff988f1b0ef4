"""Which values of a protected `.env` are secrets."""

import json
import random

import pytest

from egress.leaks.protected.entries import read_protected
from tests.leaks.samples import REDACT, chars, make_inspector, post

FORMS = r"""DB=jdbc:postgresql://db/x?password=<P>
DB=jdbc:postgresql://db/x?user=app&password=<P>&ssl=true
DB="jdbc:sqlserver://db:1433;user=sa;password=<P>;encrypt=true"
DB=jdbc:oracle:thin:scott/<P>@//db:1521/x
DB=Server=db;Password=<P>;
DB=Server=db;User Id=sa;Pwd=<P>
DB="Driver={ODBC 18};Server=db;PWD={<P>};"
DB=host=db password=<P>
DB="host=db password='<P>' user=x"
DB=app:<P>@tcp(db)/x
DB=redis://:<P>@cache:6379/0
DB=cache:6380,password=<P>,ssl=True
OPTS=-Xmx1g -Ddb.password=<P> -Dx=y
OPTS=--user app --password <P>
CONFIG={"user": "a", "password": "<P>"}
HEADER=Authorization: Bearer <P>
# DB_PASSWORD=<P>
# export DB_PASSWORD=<P> # old
# old password: <P>
# was postgres://app:<P>@db/x
A=1 # password: <P>
REM set DB_PASSWORD=<P>
set DB_PASSWORD=<P>
SET "DB_PASSWORD=<P>"
set -gx DB_PASSWORD "<P>"
setenv DB_PASSWORD <P>
$env:DB_PASSWORD = "<P>"
DB_PASSWORD: <P>
  - "DB_PASSWORD=<P>"
DB_PASSWORD ?= <P>
DB_PASSWORD=<P># comment
DB_PASSWORD=<P>#comment
DB_PASSWORD="<P>"# comment
DB_PASSWORD=<P>; export DB_PASSWORD
export A=1 DB_PASSWORD=<P> B=2
DB_PASSWORD=${DB_PASSWORD:-<P>}
PGPASSWORD=<P>
dbPassword=<P>
PASSWORD_FOR_USER=<P>
PUBLIC_DB_PASSWORD=<P>
API_KEY_PROD=<P>
BASIC_AUTH=admin:<P>
NEO4J_AUTH=neo4j/<P>
DB=jdbc:db2://db:50000/x:password=<P>;
DB=jdbc:mysql://(host=db,user=a,password=<P>)/x
DB=scott/<P>@orcl
CMD=mysql -uroot -p<P> shop
CMD=curl -s -u admin:<P> https://shop.test
CMD=redis-cli -a <P>
CMD=redis-server --requirepass <P>
CMD=tool --api-key <P> --verbose
set DB_PASSWORD=<P> & run
set DB_PASSWORD=<P>&& run
DB_PASSWORD: <P>,
DB_PASSWORD <P>
DB_PASSWORD=<P> // comment
DB_PASSWORD=<P> ; comment
'DB_PASSWORD' => '<P>',
: ${DB_PASSWORD:=<P>}
db[password]=<P>
2FA_SECRET=<P>
DB_PASSWORD_USER=<P>
REDIS_AUTH=<P>
PROJECT_TOKEN=<P>
LDAP_BINDPW=<P>""".splitlines()
ENV = """AUTH_TYPE=Bearer OAUTH_PROVIDER=github MAX_TOKENS=100000 KEYCLOAK_REALM=master
MAX_TOKENS=1000000000 TOKENS_PER_MINUTE=100_000 TOKEN_TTL=864000 TOKENIZER=cl100k_base AUTH=oauth2
AUTH=api-key DB_AUTH=scram-sha-256 AUTH_METHOD=client_secret_post AUTH_MECHANISM=SCRAM-SHA-256
API_KEY_HEADER=X-Api-Key GIT_AUTHOR_NAME=Margaret KEYBOARD=qwerty SECRET_NAME=prod-db
SECRETS=manager SECRET_ROTATION=monthly PASSWORD_HASHING=argon2id PASSWORD_COMPLEXITY=strong
CACHE_KEY=sessions CORS_CREDENTIALS=same-origin PRIVATE_NETWORK=backend SSL_KEY=certs/server.key
GOOGLE_APPLICATION_CREDENTIALS=service-account.json EOS_TOKEN=<|end|>
DB=postgres://postgres:postgres@localhost/x FROM=mailto:support@example.com PKG=scope/name@latest
BASE=python:3.13-slim@sha256:abc MODEL=claude-sonnet-4-5-20250929 MAX_TOKENS=100,000
SESSION_KEY=session_id AUTH_TOKEN_KEY=access_token CSRF_TOKEN=X-CSRF-Token SSH_KEY=id_ed25519
S3_KEY=uploads/2024/data.csv KMS_KEY=alias/prod SECRET_KEY_REF=db-secret USE_PASSWORD=always
RENDER_PASS=diffuse STOP_TOKENS=Human:,Assistant: DATE_FORMAT=%Y-%m-%dT%H:%M:%S
LOG_FORMAT=%(asctime)s-%(message)s GLOB=src/**/*.test.tsx"""
SETTINGS = ENV.split()


def values(text, name="file:/app/.env"):
    return [value.decode() for _, value in read_protected(name, text.encode()).values]


@pytest.mark.parametrize("form", FORMS)
def test_a_password_is_found_however_its_line_is_written(form):
    for password in ("Tr0ub4dor-x9", "sunshine42", "correcthorse", "p@ss!w0rd$1", chars(20)):
        assert password in values(f"DEBUG=true\n{form.replace('<P>', password)}\nPORT=80\n")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (".netrc", "machine shop.test login app password <P>\n"),
        (".netrc", "machine shop.test\n  login app\n  password <P>\n"),
        (".pgpass", "db:5432:shop:app:<P>\n*:*:*:admin:other-word-7\n"),
        ("settings.xml", "<server>\n  <id>shop</id>\n  <password><P></password>\n</server>\n"),
        ("wp-config.php", "<?php\ndefine( 'DB_PASSWORD', '<P>' );\nrequire 'wp.php';\n"),
        ("deploy.sh", "cd /app\nmake\npsql postgres://app:<P>@db/shop\nexit\n"),
        ("deploy.sh", "cd /app\nmake\nexport DB_PASSWORD=<P>\nexit\n"),
    ],
)
def test_a_password_in_another_kind_of_file_is_found_alone(name, text):
    inspector = make_inspector({f"file:/{name}": text.replace("<P>", "sunshine42").encode()})
    assert post(inspector, b"it is sunshine42").refusal.reason == "leak"
    assert post(inspector, b"the machine of the app at shop.test").findings == ()


def test_code_about_passwords_holds_none():
    code = "def login(user, password):\n    token = make_token(user)\n    secret = self.secret\n"
    code += "    send(user, password=password_hash)\n" + "    step()\n" * 9
    code += 'SECRET_KEY = "SHOP_SECRET_KEY"\n'
    assert values(code, "file:/app/login.py") == []
    schema = "create table users (\n  login varchar(20),\n  password varchar(255)\n);\n"
    assert values(schema, "file:/app/dump.sql") == []


@pytest.mark.parametrize(
    "line",
    [
        *SETTINGS,
        "# Password: generated by the vault",
        "RUN=docker run --user nobody:nogroup shop",
        "LOGIN=docker login --password-stdin images.test/acme",
    ],
)
def test_a_setting_is_no_secret(line):
    assert values(f"{line}\n") == []


def test_settings_may_be_sent_and_are_not_redacted():
    inspector = make_inspector({"file:/app/.env": "\n".join(SETTINGS).encode()})
    body = b"git checkout master; see github; max 100000; AUTH_TYPE=Bearer"
    done = post(inspector, body, REDACT, headers={b"Authorization": b"Bearer abc"})
    assert (done.findings, done.body) == ((), body)


@pytest.mark.parametrize("name", [".env", ".env.local", "prod.env", "settings.ini"])
def test_the_whole_file_is_refused_even_if_no_value_looks_like_a_secret(name):
    text = "HOST=db\nUSER=app\nMAGIC=opensesame\n"
    inspector = make_inspector({f"file:/app/{name}": text.encode()})
    for body in (text, text.replace("\n", "\r\n"), json.dumps({"content": text})):
        assert post(inspector, body.encode()).refusal.reason == "leak"
    assert post(inspector, b"HOST=db\nUSER=app\nMAGIC=\n").findings == ()


def test_a_password_is_found_in_a_long_env_file():
    filler = "".join(f"FEATURE_{number}=true\n" for number in range(16_000))
    assert values(f"{filler}DB_PASSWORD=sunshine42\n") == ["sunshine42"]


def test_a_password_is_found_among_any_other_lines():
    chance = random.Random(10)
    for seed in range(200):
        password = chars(chance.randint(8, 40), seed=seed)
        noise = "".join(chance.choices("aZ9_=:#;@/${}[]|> \t", k=chance.randrange(40)))
        lines = [*chance.sample(SETTINGS, 5), chance.choice(FORMS).replace("<P>", password)]
        chance.shuffle(lines)
        text = chance.choice(["\n", "\r\n"]).join([noise, *lines])
        assert password in values(text), text
