"""The servers and fixtures that the tests share. All test traffic stays on this machine.

Fixtures (tests/conftest.py):

    ca              the test CA: `.path`, `.issue(name) -> Path` (key and certificate in one file)
    origin          a new recording Origin on loopback; `make_origin(...)` makes more
    proxy           `proxy(policy, env={...})` starts the real `egress proxy`, gives a RunningProxy
    shared_origin, shared_proxy
                    the same, started once for a file: use them in a fixture of the module's scope
    uplink, portal  a sealed Docker network, and the container on it that leads to host servers
    run_sandboxed   `run_sandboxed(policy, "curl", url)` is `egress run` on it, and gives a Run
    clients_image   the name of an image with every common client
    platform_named, cluster, rig
                    other engines, and Kubernetes: see tests/rigs/__init__.py

A policy is a dict or YAML text. It is made to trust the test CA, and `attacker.test`, every
`.test` or `example.*` name in it, and any in `hosts=[...]`, are pinned to the test's servers.

    def test_a_listed_host_is_reached_and_another_is_not(proxy, origin):
        gateway = proxy({"allow": [f"api.test:{origin.port}"]})
        refused = gateway.request("GET", origin.url("attacker.test"))
        assert refused.refusal == "host-not-allowed" and origin.received_nothing()
        assert gateway.request("GET", origin.url("api.test", "/echo")).status == 200
        assert [r["decision"] for r in gateway.stop().records("request")] == ["deny", "allow"]

    @pytest.mark.docker
    def test_the_same_in_a_sandbox(run_sandboxed, portal, origin):
        portal.serve(origin)  # On 443 and 80. For any other server: portal.forward(5432, port).
        run = run_sandboxed({"allow": ["api.test"]}, "curl", "-sS", "https://api.test/")
        assert (run.status, run.stdout) == (0, "ok")

`cli.egress("verify", folder)` runs any command, and `waiting.wait_for(condition)` waits. The
origin's ready-made paths are in `routes.py`; add one with `origin.routes["/x"] = handler`. To share
a run between tests, use `docker.sandboxed` in a wider fixture. `selection.py` says which tests are
quick.
"""
