"""`go` in a sandbox, where it is set up by Egress alone."""

from tests.registries.go.support import GEAR, GoProxy
from tests.registries.sandboxes import shell_for


def test_go_finds_the_proxy_and_resolves_round_an_advisory(
    ca, portal, clients_image, osv, tmp_path
):
    proxy = GoProxy()
    for version in ("v1.0.0", "v1.1.0"):
        proxy.add(GEAR, version)
    osv.add("MAL-1", "Go", GEAR, ["1.1.0"])
    sumdb = f"{proxy.sign('https://sums.test/')} https://sums.test"
    policy = {"registries": {"go": {"url": proxy.url, "sumdb": sumdb, "advisories": str(osv)}}}
    with shell_for(proxy, policy, tmp_path, ca, portal, image=clients_image) as shell:
        got = shell(f"go mod init shop; go get {GEAR}")
        stranger = shell("go list -m -versions attacker.test/some/data")
    assert (got.status, got.refusals, got.packages) == (0, set(), {(GEAR, "v1.0.0")}), got.output
    assert "/lookup/" in got.paths
    assert "would send that name to attacker.test" in stranger.output
    assert not stranger.received
