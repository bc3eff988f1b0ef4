"""Other engines and a Kubernetes cluster, in namespaces with no link to the outside.

The rig is for tidiness, and is no security boundary. It needs root. The fixtures:

    platform_named  `platform_named("podman")` starts that platform if need be, and gives an
                    Engine (engines.py lists them) or the Cluster
    cluster         the same as `platform_named("kubernetes")`
    rig             `rig.registry()` is HOST:PORT; `rig.shared` is a folder that the engines see

Each platform has:

    env, flags      what makes Egress use it. `uplink` and `runtime` are the flags' values
    portal          `.address`, `.serve(origin)` and `.forward(port, host_port)`, as a Portal has
    image           the default workload image
    connection()    another way in, with its own `env`, and `cut()`, `silence()` and `mend()`
    uncontained()   runs a command in an ordinary container or pod: the control for a block
    machine         `.run(...)` runs a command beside the engine; its logs are in `.share/logs`

An Engine also has `docker(...)`. The Cluster has `kubectl(...)`, `namespace`,
`new_namespace("late")`, `connection(namespace)`, `account(rbac)`, `registry` and `gateway_image`.

    def test_a_listed_host_is_reached_on_podman(platform_named, origin, ca, tmp_path):
        podman = platform_named("podman")
        podman.portal.serve(origin)
        policy = write_policy(tmp_path, {"allow": ["api.test"]}, ca, podman.portal.address)
        run = egress("run", "--policy", policy, "curl", "https://api.test/", env=podman.env)
        assert run.stdout == "ok"

`python -m tests.rigs` offers the same by hand.
"""
