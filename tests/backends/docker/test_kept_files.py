"""A named sandbox's container keeps its files, whatever ends a start and whoever cleans up."""

import json
import shutil
import threading
import uuid
from contextlib import closing
from types import SimpleNamespace

import pytest

from egress.backends.docker import cleanup, kept_files
from egress.backends.docker.container_run import ContainerRun
from egress.backends.docker.engine import DockerEngine
from egress.backends.docker.images import commit, kept
from egress.backends.docker.single_container import SingleContainer
from egress.errors import EgressError
from egress.sandbox.commands import Command
from egress.sandbox.image_contents import FileEntry
from egress.sandbox.named import Choices, NamedSandbox
from egress.sandbox.named_plan import plan_named
from tests.backends.docker.support import container, remains, running
from tests.support.cli import egress, execute
from tests.support.docker import docker
from tests.support.waiting import wait_for

RECIPE = """\
FROM {base}
RUN mkdir -m 777 /data /app && echo shipped > /data/shipped
ENV GREETING="a \\"quoted\\" \\$word" COLOUR=blue
WORKDIR /app
VOLUME /data
CMD ["sh", "/app/report"]
"""


@pytest.fixture(scope="module")
def image(default_image):
    name = f"test-kept:{uuid.uuid4().hex[:12]}"
    docker(
        "build", "-q", "--network=none", "-t", name, "-", input=RECIPE.format(base=default_image)
    )
    yield name
    docker("rmi", name)


@pytest.fixture
def name(default_image):
    yield (name := f"Kept_{uuid.uuid4().hex[:8]}")
    if NamedSandbox.find(name):
        assert egress("rm", "--force", name).status == 0
    assert not tags(name)
    assert not volumes(name)
    assert not remains()


def tags(name):
    return docker(
        "images", "--format", "{{.Repository}}:{{.Tag}}", f"egress-sandbox:{name}-*"
    ).split()


def volumes(name):
    return docker("volume", "ls", "-q", "--filter", f"name={name}").split()


def start(name, script, *flags):
    return egress("run", "--name", name, *flags, "--", "sh", "-c", script)


def in_this_process(name, script, **choices):
    run = ContainerRun(plan_named(name, Choices(**choices)))
    with run.closed_on_error():
        run.start()
        status = run.commands.run(Command(words=("sh", "-c", script))).status
    run.close()
    return status


def killed(name, tmp_path, script):
    with running(tmp_path / "killed", f"{script}; echo up; sleep 600", "--name", name) as holder:
        holder.kill()
        holder.wait()
    return holder.run_id


REPORT = """
pwd; echo "$GREETING $COLOUR ${ONCE-unset}"; cat /data/shipped /data/mine ~/mine
stat -c %a ~; tail -1 /etc/passwd
grep -c BEGIN /etc/ssl/certs/ca-certificates.crt; ls /etc/ssl/certs | wc -l
openssl verify -CAfile /etc/ssl/certs/ca-certificates.crt "$SSL_CERT_FILE"
openssl verify -no-CAfile -no-CAstore -CApath /etc/ssl/certs "$SSL_CERT_FILE"
python3 - <<E
import os, ssl
ca = ssl.PEM_cert_to_DER_cert(open(os.environ["SSL_CERT_FILE"]).read())
print(ca in open(os.path.expanduser("~/.pki/nssdb/cert9.db"), "rb").read())
E
"""


def test_files_last_and_the_settings_of_a_start_do_not(name, image, tmp_path):
    for policy, env in (("first", {"ONCE": "1", "COLOUR": "red"}), ("second", {})):
        (tmp_path / policy).write_text(json.dumps({"sandbox": {"env": env, "user": "root"}}))
    changes = "echo volume > /data/mine; echo home > ~/mine; chmod 750 ~; echo x >> /etc/passwd"
    flags = ["--name", name, "--policy", tmp_path / "first", "--image", image]
    script = f"cat > report; {changes}; sh report"
    first = egress("run", *flags, "--", "sh", "-c", script, input=REPORT)
    assert first.stdout.splitlines()[:7] == [
        *("/app", 'a "quoted" $word red 1', "shipped", "volume", "home", "750", "x")
    ], first.stderr
    assert first.stdout.count(": OK") == 2
    assert first.stdout.endswith("True\n")

    second = egress("run", "--name", name, "--policy", tmp_path / "second")
    assert second.stdout == first.stdout.replace("red 1", "blue unset"), second.stderr
    assert len(tags(name)) == len(volumes(name)) == 1

    docker("volume", "rm", *volumes(name))
    refused = start(name, "true")
    assert refused.status == 125
    assert "kept its files in the volume" in refused.stderr


def test_a_first_start_that_fails_leaves_no_volume(name, image, monkeypatch):
    def fail(*_):
        assert volumes(name)
        raise EgressError("no room")

    monkeypatch.setattr(SingleContainer, "_add_system_files", fail)
    with pytest.raises(EgressError, match="no room"):
        in_this_process(name, "true", image=image)
    assert not volumes(name)


def test_a_stranger_to_the_sandbox_keeps_a_killed_starts_files(name, tmp_path):
    gateway = container(killed(name, tmp_path, "echo kept > mine; chmod 700 ."), "gateway")
    # With no lock to look at, a run whose gateway is still up counts as another machine's.
    wait_for(lambda: not docker("ps", "-q", "-f", f"name={gateway}"))
    shutil.rmtree(NamedSandbox(name).run_lock)
    assert egress("clean", env={"XDG_STATE_HOME": tmp_path / "other"}).status == 0
    assert len(tags(name)) == 1
    assert not remains()
    assert egress("clean", "--older-than", "1s").status == 0
    assert start(name, "pwd; cat mine; stat -c %a .").stdout == "/home/egress\nkept\n700\n"


def test_another_run_has_a_killed_starts_files_kept_in_passing(name, tmp_path):
    killed(name, tmp_path, "true")
    assert egress("run", "--", "true").status == 0
    wait_for(lambda: tags(name) and not remains())


def test_a_deleted_container_is_told_of_and_the_files_before_it_remain(name, monkeypatch):
    assert in_this_process(name, "echo first > mine") == 0
    monkeypatch.setattr(kept, "commit", lambda *_: None)
    assert in_this_process(name, "echo second > mine") == 0
    after = start(name, "cat mine")
    assert after.stdout == "first\n"
    assert "last start was deleted before its files were kept" in after.stderr


def test_removing_a_sandbox_takes_an_image_that_was_committed_twice(name, monkeypatch):
    made = set()

    def twice(engine, container, tag, settings):
        for _ in range(2):
            commit.commit(engine, container, tag, settings)
            made.add(engine.image(tag)["Id"])

    monkeypatch.setattr(kept, "commit", twice)
    assert in_this_process(name, "true") == 0
    assert len(made) == 2
    assert egress("rm", name).status == 0
    assert made.isdisjoint(docker("images", "--all", "--quiet", "--no-trunc").split())


def test_a_container_stays_until_its_files_are_kept_and_a_start_waits_for_that(name, monkeypatch):
    def fail(*_):
        raise EgressError("Docker could not make the image: no space left on device")

    monkeypatch.setattr(kept, "commit", fail)
    with pytest.raises(kept.NotKept, match="safe in the stopped container"):
        in_this_process(name, "echo kept > mine")

    began, may_go_on = threading.Event(), threading.Event()

    def slowly(*arguments):
        began.set()
        may_go_on.wait(120)
        commit.commit(*arguments)

    monkeypatch.setattr(kept, "commit", slowly)
    cleaners = [
        threading.Thread(target=cleanup.finish_dead_start, args=[NamedSandbox(name)])
        for _ in range(2)
    ]
    for cleaner in cleaners:
        cleaner.start()
    # Another test's clean-up may have been first.
    wait_for(lambda: began.is_set() or tags(name))
    assert not began.is_set() or all(cleaner.is_alive() for cleaner in cleaners)
    threading.Timer(1, may_go_on.set).start()
    assert start(name, "cat mine").stdout == "kept\n"
    for cleaner in cleaners:
        cleaner.join()


def test_many_layers_become_one_and_a_pruned_image_is_an_error(name, image, monkeypatch):
    monkeypatch.setattr(kept_files, "MOST_LAYERS", 1)
    script = "echo kept > mine; ln mine linked; chmod 604 mine"
    assert in_this_process(name, script, image=image) == 0
    (tag,) = tags(name)
    assert len(json.loads(docker("inspect", tag))[0]["RootFS"]["Layers"]) <= 2
    after = start(name, 'pwd; echo "$GREETING"; cat /data/shipped mine; stat -c "%a %h %U" mine')
    assert after.stdout == '/app\na "quoted" $word\nshipped\nkept\n604 2 egress\n', after.stderr

    docker("rmi", *tags(name))
    for _ in range(2):
        refused = start(name, "true")
        assert refused.status == 125
        assert "kept its files in the image" in refused.stderr
    marker = NamedSandbox(name).path / "container-expected.json"
    assert f"delete {marker} to go on" in refused.stderr
    marker.unlink()
    assert start(name, "ls; cat /data/shipped").stdout == "shipped\n"


def test_an_export_that_is_cut_short_is_not_imported():
    assert b"".join(commit._whole([b"file", bytes(1000), bytes(24)])) == b"file" + bytes(1024)
    with pytest.raises(EgressError, match="cut short"):
        list(commit._whole([b"file", bytes(512)]))


def test_the_disk_limit_counts_earlier_starts_and_a_full_sandbox_can_be_emptied(name, tmp_path):
    write = "head -c 30000000 /dev/urandom >"
    (project := tmp_path / "project").mkdir()
    flags = ["--disk", "70MB", "--workspace", project]
    assert start(name, f"{write} ~/first; {write} second", *flags).status == 0
    stopped = start(name, f"{write} ~/third; sleep 100")
    assert "past its disk limit of 70" in stopped.stderr
    emptied = start(name, "sleep 4; rm ~/first ~/third second")
    assert emptied.status == 0, emptied.stderr
    assert "This start may write 7" in emptied.stderr
    again = start(name, "true")
    assert again.status == 0, again.stderr
    assert "may write" not in again.stderr


def test_an_image_that_the_user_made_of_a_sandbox_does_not_become_that_sandbox(name, default_image):
    label = f"LABEL {kept.KEEP_AS}={kept.tag_of(f'{name}-0', 1)}"
    with closing(DockerEngine()) as engine:
        unstarted = engine.create(None, image=default_image)
        copy = docker("commit", "--change", label, unstarted)
        engine.remove(unstarted)
    try:
        assert egress("run", "--image", copy, "--", "true").status == 0
        assert not tags(name)
    finally:
        execute(["docker", "rmi", copy])


def test_a_rewritten_file_is_read_as_it_was_and_goes_back_unless_it_was_edited():
    (sandbox := NamedSandbox("shop")).path.mkdir(parents=True)
    content = {"/sources": b"the image's"}
    files = SimpleNamespace(env={}, read=lambda path: {path: content[path]})

    def one_start(rewritten):
        seen = {}

        def rewrite(image):
            seen.update(image.read("/sources"))
            return {"/sources": FileEntry(rewritten, 0o644)} if rewritten else {}

        written = kept_files.KeptFiles(None, sandbox).rewritten_files(files, rewrite)
        content.update({path: entry.content for path, entry in written.items()})
        return seen["/sources"], content["/sources"]

    assert one_start(b"one mirror") == (b"the image's", b"one mirror")
    assert one_start(b"another") == (b"the image's", b"another")
    assert one_start(None) == (b"the image's", b"the image's")
    assert one_start(b"one mirror") == (b"the image's", b"one mirror")
    content["/sources"] = b"edited"
    assert one_start(None) == (b"edited", b"edited")
